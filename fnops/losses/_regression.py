"""Losses on the error of real predictions."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import option, scalar
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import masked, nan_unless
from fnops._sharding.collectives import AxisName
from fnops._special.arithmetic import multiply_no_nan
from fnops._special.logistic import sigmoid, softplus
from fnops._special.magnitudes import safe_abs
from fnops._special.norms.scaled_norm import l2_norm
from fnops.losses._operands import check_operands, elementwise_operands, mask_operands
from fnops.losses._reduce import REDUCTION_OPTIONS, apply_reduction


def _huber(errors: Array, delta: Array) -> Array:
    """`errors**2 / 2` within `delta`, and `delta * (|errors| - delta / 2)` beyond."""
    # Each branch is zeroed where it does not apply, so that an infinity there makes no NaN.
    within = jnp.abs(errors) <= delta
    small_errors, slope = masked(within, errors), masked(~within, delta)
    return small_errors / 2 * small_errors + multiply_no_nan(slope, jnp.abs(errors) - slope / 2)


def _poisson_nll(log_rates: Array, targets: Array) -> Array:
    """`rates - targets * log_rates`. An infinite rate costs infinity, not `inf - inf`."""
    rates = jnp.exp(log_rates)
    return rates - multiply_no_nan(targets, masked(rates != jnp.inf, log_rates))


@custom_jvp
def _log_cosh(x: Array) -> Array:
    """`log(cosh(x))`. One form keeps a small result's digits, and the other cannot overflow."""
    abs_x = jnp.abs(x)
    expm1 = jnp.expm1(jnp.minimum(abs_x, 1))
    near_zero = jnp.log1p(expm1 * expm1 / (2 + 2 * expm1))
    return jnp.where(abs_x < 1, near_zero, abs_x - math.log(2) + softplus(-2 * abs_x))


@custom_jvp
def _tanh(x: Array) -> Array:
    """`tanh`, with a derivative that keeps its digits where JAX's `1 - tanh(x)**2` rounds to 0."""
    return jnp.tanh(x)


_log_cosh.defjvps(lambda dx, _, x: dx * _tanh(x))
_tanh.defjvps(lambda dx, _, x: dx * (4 * sigmoid(2 * x) * sigmoid(-2 * x)))


@op(static=REDUCTION_OPTIONS)
def squared_error(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`(predictions - targets)**2` elementwise. `targets` has that shape or is a scalar.

    It has no half, unlike optax's `l2_loss`. PyTorch's `mse_loss` is `reduction="mean"`.
    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Examples:
        >>> print(fnops.squared_error(jnp.float16([300, 1]), 0))
        [9.e+04 1.e+00]
    """
    (x, y), where = elementwise_operands(where, predictions=predictions, targets=targets)
    errors = x - y
    return apply_reduction(errors * errors, weights, where, reduction, axis_name)


@op(static=REDUCTION_OPTIONS)
def absolute_error(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`|predictions - targets|` elementwise: PyTorch's `l1_loss`. Otherwise as `squared_error`.

    An exact prediction has the gradient 0, where `jnp.abs` gives 1.

    Examples:
        >>> print(fnops.absolute_error([1.0, -2.0], [1.0, 1.0], reduction="mean"))
        1.5
    """
    (x, y), where = elementwise_operands(where, predictions=predictions, targets=targets)
    return apply_reduction(safe_abs(x - y), weights, where, reduction, axis_name)


@op(static=REDUCTION_OPTIONS)
def log_cosh_loss(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`log(cosh(predictions - targets))` elementwise, and otherwise as `squared_error`.

    A small error keeps its digits, where optax's `log_cosh` and Keras's round to 0.

    Examples:
        >>> print(f"{fnops.log_cosh_loss(1e-4, 0.0):.3e}")
        5.000e-09
    """
    (x, y), where = elementwise_operands(where, predictions=predictions, targets=targets)
    return apply_reduction(_log_cosh(x - y), weights, where, reduction, axis_name)


@op(static=REDUCTION_OPTIONS)
def huber_loss(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    delta: ArrayLike = 1.0,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`e**2 / 2` for an error `e` within `delta`, and `delta * (|e| - delta / 2)` beyond.

    It is elementwise, and otherwise as `squared_error`. This is the Huber loss of optax, PyTorch
    and Keras; PyTorch's `smooth_l1_loss` is this over `delta`. An infinite error has the gradient
    `delta`.

    Examples:
        >>> print(fnops.huber_loss([1.0, 5.0], 0.0, delta=2.0))
        [0.5 8. ]
    """
    (x, y), where = elementwise_operands(where, predictions=predictions, targets=targets)
    errors, delta = x - y, scalar("delta", delta, x.dtype)
    errors = nan_unless(delta >= 0, errors, "huber_loss: `delta` must not be negative")
    return apply_reduction(_huber(errors, delta), weights, where, reduction, axis_name)


@op(static=REDUCTION_OPTIONS)
def poisson_loss(
    log_rates: ArrayLike,
    targets: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`exp(log_rates) - targets * log_rates` elementwise, for counts of that shape or a scalar.

    This is PyTorch's `poisson_nll_loss` and TensorFlow's `log_poisson_loss`; Keras's takes rates.
    A rate of 0 costs nothing at a count of 0, and a negative count gives NaN.
    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Examples:
        >>> print(fnops.poisson_loss([0.0, -jnp.inf], [3, 0]))
        [1. 0.]
    """
    (log_rates, targets), where = elementwise_operands(where, log_rates=log_rates, targets=targets)
    log_rates = nan_unless(targets >= 0, log_rates, "poisson_loss: `targets` must not be negative")
    return apply_reduction(_poisson_nll(log_rates, targets), weights, where, reduction, axis_name)


@op(static=("kind", "batch_ndims", *REDUCTION_OPTIONS))
def reconstruction_loss(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    kind: str = "squared_l2",
    batch_ndims: int = 1,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """A norm of each example's error `e = predictions - targets`. `mse_loss` would average it.

    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Args:
        predictions: Of any shape. `targets` has the same, or is a scalar.
        kind: `"squared_l2"` is `sum(e**2)`, `"l2"` its root, and `"l1"` is `sum(|e|)`.
        batch_ndims: How many leading axes count examples, and so shape the unreduced result.

    Examples:
        >>> print(fnops.reconstruction_loss([[3.0, 4.0], [0.0, 0.0]], 0.0, kind="l2"))
        [5. 0.]
    """
    kind = option("kind", kind, ("squared_l2", "l2", "l1"))
    arrays = check_operands(predictions=predictions, targets=targets)
    rank = arrays[0].ndim
    if not isinstance(batch_ndims, int) or not 0 <= batch_ndims <= rank:
        raise ArgumentError(
            f"`batch_ndims` is {batch_ndims!r}; for shape {arrays[0].shape}, pass 0 to {rank}"
        )
    axes = tuple(range(batch_ndims, rank))
    (predictions, targets), where = mask_operands(arrays, where, axes)
    errors = predictions - targets
    if kind == "l2":
        losses = l2_norm(errors, axes)
    else:
        losses = jnp.sum(safe_abs(errors) if kind == "l1" else errors * errors, axes)
    return apply_reduction(losses, weights, where, reduction, axis_name)
