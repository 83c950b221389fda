"""Losses on the error of real predictions."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import decaying_scalar, option, scalar
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import masked, nan_unless
from fnops._sharding.collectives import AxisName
from fnops._special.arithmetic import multiply_no_nan, safe_reciprocal
from fnops._special.logistic import sigmoid, softplus
from fnops._special.magnitudes import safe_abs
from fnops._special.norms.scaled_norm import l2_norm
from fnops.losses._operands import check_operands, elementwise_operands, mask_operands
from fnops.losses._poisson import poisson_of_log_rates, poisson_of_rates
from fnops.losses._reduce import REDUCTION_OPTIONS, apply_reduction


def _huber(errors: Array, delta: Array) -> Array:
    """`errors**2 / 2` within `delta`, and `delta * (|errors| - delta / 2)` beyond."""
    # Each branch is zeroed where it does not apply, so that an infinity there makes no NaN.
    within = jnp.abs(errors) <= delta
    small_errors, slope = masked(within, errors), masked(~within, delta)
    return small_errors / 2 * small_errors + multiply_no_nan(slope, jnp.abs(errors) - slope / 2)


def _smooth_l1(errors: Array, beta: Array) -> Array:
    """`errors**2 / (2 * beta)` within `beta`, and `|errors| - beta / 2` beyond."""
    # Dividing `_huber` by `beta` would fail at 0, and its square would underflow too early.
    within = jnp.abs(errors) < beta
    small_errors = masked(within, errors)
    quadratic = small_errors / 2 * (small_errors * safe_reciprocal(beta))
    return jnp.where(within, quadratic, safe_abs(errors) - beta / 2)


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
    and Keras; `smooth_l1_loss` is this over `delta`. An infinite error has the gradient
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
def smooth_l1_loss(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    beta: ArrayLike = 1.0,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`e**2 / (2 * beta)` for an error `e` within `beta`, and `|e| - beta / 2` beyond.

    It is elementwise, and otherwise as `squared_error`. This is PyTorch's `smooth_l1_loss`, and
    `huber_loss` with `delta=beta`, over `beta`. `beta=0` gives `absolute_error`, even if traced.

    Examples:
        >>> print(fnops.smooth_l1_loss([1.0, 5.0], 0.0, beta=2.0))
        [0.25 4.  ]
    """
    (x, y), where = elementwise_operands(where, predictions=predictions, targets=targets)
    beta = decaying_scalar("beta", beta, x.dtype)
    errors = nan_unless(beta >= 0, x - y, "smooth_l1_loss: `beta` must not be negative")
    return apply_reduction(_smooth_l1(errors, beta), weights, where, reduction, axis_name)


@op(static=("log_input", "full", *REDUCTION_OPTIONS))
def poisson_loss(
    log_rates: ArrayLike,
    targets: ArrayLike,
    *,
    log_input: bool = True,
    full: bool = False,
    eps: ArrayLike = 1e-8,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`exp(log_rates) - targets * log_rates` elementwise, for counts of that shape or a scalar.

    This is PyTorch's `poisson_nll_loss` and TensorFlow's `log_poisson_loss`; Keras's takes rates.
    A rate of 0 costs nothing at a count of 0, and a negative count gives NaN.
    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Args:
        log_input: If false, the first argument holds rates, which must be at least 0, and the loss
            is `rates - targets * log(rates + eps)`.
        full: Whether to add Stirling's approximation of `log(t!)` for each target `t` above 1,
            `t * log(t) - t + log(2 * pi * t) / 2`. The sum keeps its digits for large counts.
        eps: At least 0. It is used only if `log_input` is false.

    Examples:
        >>> print(fnops.poisson_loss([0.0, -jnp.inf], [3, 0]))
        [1. 0.]
        >>> print(f"{fnops.poisson_loss(1e8, 1e8, log_input=False, full=True):.3f}")
        10.129
    """
    (x, targets), where = elementwise_operands(where, log_rates=log_rates, targets=targets)
    x = nan_unless(targets >= 0, x, "poisson_loss: `targets` must not be negative")
    if log_input:
        losses = poisson_of_log_rates(x, targets, full)
    else:
        eps = scalar("eps", eps, x.dtype)
        message = "poisson_loss: with `log_input=False`, the rates and `eps` must be at least 0"
        rates = nan_unless((x >= 0) & (eps >= 0), x, message)
        losses = poisson_of_rates(rates, targets, eps, full)
    return apply_reduction(losses, weights, where, reduction, axis_name)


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
