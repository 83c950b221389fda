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
from fnops._special.logistic import sigmoid, softplus
from fnops._special.magnitudes import safe_abs
from fnops._special.norms.scaled_norm import l2_norm
from fnops._special.products import multiply_no_nan
from fnops.losses._operands import kept, matched
from fnops.losses._reduce import REDUCTION_OPTIONS, finish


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
    errors, where = _errors(predictions, targets, where)
    return finish(errors * errors, weights, where, reduction, axis_name)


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
    errors, where = _errors(predictions, targets, where)
    return finish(safe_abs(errors), weights, where, reduction, axis_name)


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
    errors, where = _errors(predictions, targets, where)
    return finish(_log_cosh(errors), weights, where, reduction, axis_name)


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
    errors, where = _errors(predictions, targets, where)
    delta = scalar("delta", delta, errors.dtype)
    errors = nan_unless(delta >= 0, errors, "huber_loss: `delta` must not be negative")
    within = jnp.abs(errors) <= delta
    near, slope = masked(within, errors), masked(~within, delta)
    losses = near / 2 * near + multiply_no_nan(slope, jnp.abs(errors) - slope / 2)
    return finish(losses, weights, where, reduction, axis_name)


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
    (log_rates, targets), where = kept(matched(log_rates=log_rates, targets=targets), where)
    log_rates = nan_unless(targets >= 0, log_rates, "poisson_loss: `targets` must not be negative")
    rates = jnp.exp(log_rates)
    losses = rates - multiply_no_nan(targets, masked(rates != jnp.inf, log_rates))
    return finish(losses, weights, where, reduction, axis_name)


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
    arrays = matched(predictions=predictions, targets=targets)
    rank = arrays[0].ndim
    if not isinstance(batch_ndims, int) or not 0 <= batch_ndims <= rank:
        raise ArgumentError(
            f"`batch_ndims` is {batch_ndims!r}; for shape {arrays[0].shape}, pass 0 to {rank}"
        )
    axes = tuple(range(batch_ndims, rank))
    (predictions, targets), where = kept(arrays, where, axes)
    errors = predictions - targets
    if kind == "l2":
        losses = l2_norm(errors, axes)
    else:
        losses = jnp.sum(safe_abs(errors) if kind == "l1" else errors * errors, axes)
    return finish(losses, weights, where, reduction, axis_name)


def _errors(
    predictions: ArrayLike, targets: ArrayLike, where: ArrayLike | None
) -> tuple[Array, Array | None]:
    (predictions, targets), where = kept(matched(predictions=predictions, targets=targets), where)
    return predictions - targets, where


@custom_jvp
def _log_cosh(x: Array) -> Array:
    size = jnp.abs(x)
    growth = jnp.expm1(jnp.minimum(size, 1))
    near = jnp.log1p(growth * growth / (2 + 2 * growth))
    return jnp.where(size < 1, near, size - math.log(2) + softplus(-2 * size))


@custom_jvp
def _tanh(x: Array) -> Array:
    return jnp.tanh(x)


_log_cosh.defjvps(lambda dx, _, x: dx * _tanh(x))
_tanh.defjvps(lambda dx, _, x: dx * (4 * sigmoid(2 * x) * sigmoid(-2 * x)))  # Not 1 - tanh**2.
