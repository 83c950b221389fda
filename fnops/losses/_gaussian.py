"""The loss of a model that predicts a mean and a variance."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import scalar
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.dtypes import real, widen_alike
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import is_above_zero, masked, nan_unless
from fnops._sharding.collectives import AxisName
from fnops._special.arithmetic import safe_reciprocal, scale_tangent
from fnops._tuning.transforms import with_derivative_of
from fnops.losses._operands import elementwise_operands
from fnops.losses._reduce import REDUCTION_OPTIONS, apply_reduction
from fnops.losses._surprisal import quotient


@custom_jvp
def _gaussian_nll(errors: Array, variances: Array) -> Array:
    """`(log(variances) + errors**2 / variances) / 2`, where the square alone may overflow."""
    return jnp.log(variances) / 2 + errors / 2 * quotient(errors, variances)


@_gaussian_nll.defjvp
def _gaussian_nll_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (errors, variances), (derrors, dvariances) = primals, tangents
    slope = quotient(errors, variances)
    variance_slope = safe_reciprocal(variances) / 2 - slope / 2 * slope
    tangent = scale_tangent(slope, derrors) + scale_tangent(variance_slope, dvariances)
    return _gaussian_nll(errors, variances), tangent


@op(static=REDUCTION_OPTIONS)
def gaussian_nll_loss(
    means: ArrayLike,
    targets: ArrayLike,
    variances: ArrayLike,
    *,
    eps: ArrayLike = 1e-6,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """`(log(v) + (means - targets)**2 / v) / 2` elementwise, with `v = max(variances, eps)`.

    This is PyTorch's `gaussian_nll_loss`; its `full=True` adds `log(2 * pi) / 2`. As there, a
    variance below `eps` gets the gradient that it would have at `eps`, so that it can recover.
    A negative variance gives NaN, and so does a `v` of 0.
    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Args:
        means: Of any shape. `targets` has the same, or is a scalar.
        variances: A scalar, or of the rank of `means` with size-1 axes broadcasting. Without the
            last axis, it holds one for each row, as in PyTorch, also where `means` is square.
        eps: At least 0.

    Examples:
        >>> print(fnops.gaussian_nll_loss([[1.0, 3.0], [0.0, 2.0]], 1.0, 1.0))
        [[0.  2. ]
         [0.5 0.5]]
    """
    variances = _broadcast_variances(real("variances", variances), real("means", means))
    (means, targets, variances), where = elementwise_operands(
        where, means=means, targets=targets, variances=variances
    )
    if where is not None:
        variances += masked(~where, jnp.ones_like(variances))  # Masked variances have become 0.
    eps = scalar("eps", eps, means.dtype)
    clamped = with_derivative_of(variances, jnp.maximum(variances, eps))
    valid = (variances >= 0) & (eps >= 0) & is_above_zero(clamped)
    message = "gaussian_nll_loss: `variances` and `eps` must be at least 0, and not both 0"
    losses = nan_unless(valid, _gaussian_nll(means - targets, clamped), message)
    return apply_reduction(losses, weights, where, reduction, axis_name)


def _broadcast_variances(variances: Array, means: Array) -> Array:
    """One variance for each mean, unless there is only a scalar."""
    given, shape = variances.shape, means.shape
    if not given:
        return variances
    if given == shape[:-1]:
        variances = variances[..., None]
    elif len(given) != len(shape) or any(
        n not in (1, m) for n, m in zip(given, shape, strict=True)
    ):
        per_row = f", or {(*shape[:-1], 1)} for one in each row" if shape else ""
        raise ArgumentError(
            f"`variances` has shape {given}, but `means` has {shape}; pass a scalar or that shape, "
            f"with 1 for the axes along which it repeats{per_row}"
        )
    # Widening comes first, so that the gradient of a shared variance is summed in float32.
    return jnp.broadcast_to(widen_alike(variances, means)[0], shape)
