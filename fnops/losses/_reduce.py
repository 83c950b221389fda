"""The last step of every loss: masking, weighting and reducing the unreduced losses."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import boolean, broadcastable, option
from fnops._core.dtypes import floating, real, widen
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import flush_subnormals, masked
from fnops._sharding.collectives import AxisName, count_kept, sum_shards
from fnops._special.magnitudes import pow2_scale

REDUCTION_OPTIONS = ("reduction", "axis_name")  # Every loss lists these in `@op(static=...)`.
REDUCTIONS = ("none", "sum", "mean", "weighted_mean")


def apply_reduction(
    losses: Array,
    weights: ArrayLike | None,
    where: Array | None,
    reduction: str,
    axis_name: AxisName,
    *,
    label_weights: Array | None = None,
) -> Array:
    """`weights * losses` with 0 where masked, or its sum or mean. Every loss returns this.

    `where` must have been checked, by `loss_mask` or by a function of `_operands.py`. The other
    options are checked here. `label_weights` enter only the divisor of the weighted mean.
    """
    losses = masked(where, losses)
    if option("reduction", reduction, REDUCTIONS) == "none":
        return losses if weights is None else losses * _broadcast_weights(weights, losses, where)
    return reduce_weighted_sum(
        lambda weights, scale: jnp.sum(losses * weights * scale),
        like=losses,
        weights=weights,
        where=where,
        reduction=reduction,
        axis_name=axis_name,
        label_weights=label_weights,
    )


def reduce_weighted_sum(
    weighted_sum: Callable[[Array, ArrayLike], Array],
    *,
    like: Array,
    weights: ArrayLike | None,
    where: Array | None,
    reduction: str,
    axis_name: AxisName,
    label_weights: Array | None = None,
) -> Array:
    """The reductions other than "none", for a caller that may never hold the unreduced losses.

    `weighted_sum(weights, scale)` must give `sum(losses * weights * scale)` over the kept losses.
    `like` has the shape, dtype and sharding of the losses, and its values are not used.
    """
    reduction = option("reduction", reduction, REDUCTIONS)
    full_weights = _broadcast_weights(weights, like, where)
    if reduction == "sum":
        return sum_shards(weighted_sum(full_weights, 1.0), axis_name)
    if reduction == "mean" or (weights is None and label_weights is None):
        axes = tuple(range(like.ndim))
        divisor = count_kept(like.shape, axes, where, axis_name, like.dtype).reshape(())
    else:
        terms = full_weights if label_weights is None else full_weights * label_weights
        divisor = flush_subnormals(sum_shards(jnp.sum(masked(where, terms)), axis_name))
    # The sum may overflow where the mean does not, so both it and the divisor are scaled.
    scale = pow2_scale(jnp.abs(divisor))
    divisor = jnp.where(divisor == 0, jnp.inf, divisor * scale)  # A mean over nothing is 0.
    return sum_shards(weighted_sum(full_weights, scale), axis_name) / divisor


@op(static=REDUCTION_OPTIONS)
def reduce_loss(
    losses: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "mean",
    axis_name: AxisName = None,
) -> Array:
    """Masks, weights and reduces an array of losses.

    Args:
        losses: The unreduced losses.
        weights: A scalar, or an array of the rank of `losses` whose size-1 axes broadcast.
        where: A boolean mask, shaped as `weights` may be. Masked entries are 0, even if NaN.
            To keep NaN out of the gradient too, give the mask to the loss that made them.
        reduction: `"none"` gives `weights * losses`, and `"sum"` its sum. `"mean"` divides that sum
            by the number of kept elements, and `"weighted_mean"` by their total weight.
        axis_name: `shard_map` or `vmap` axes to reduce over as well.

    Returns:
        The result in at least float32. A mean over nothing, or over no weight, is 0.

    Examples:
        >>> print(fnops.reduce_loss([1.0, 3.0, jnp.nan], where=[True, True, False]))
        2.0
        >>> print(fnops.reduce_loss([1.0, 3.0], weights=[1.0, 3.0], reduction="weighted_mean"))
        2.5
    """
    losses = widen(floating("losses", losses))
    return apply_reduction(losses, weights, loss_mask(where, losses.shape), reduction, axis_name)


def loss_mask(where: ArrayLike | None, shape: Sequence[int]) -> Array | None:
    """Checks the `where` argument of a loss whose unreduced result has `shape`."""
    return None if where is None else _check_per_loss("where", boolean("where", where), shape)


def _broadcast_weights(weights: ArrayLike | None, losses: Array, where: Array | None) -> Array:
    """One weight for each loss. A masked loss gets a finite weight, even if the user's is NaN."""
    if weights is None:
        return jnp.ones_like(losses)
    weights = _check_per_loss("weights", real("weights", weights), losses.shape)
    return masked(where, jnp.ones_like(losses) * weights.astype(losses.dtype))


def _check_per_loss(name: str, value: Array, shape: Sequence[int]) -> Array:
    if value.ndim not in (0, len(shape)):
        raise ArgumentError(
            f"`{name}` has shape {value.shape}, but the unreduced losses have {tuple(shape)}; pass "
            f"a scalar or an array of rank {len(shape)}, with 1 for the axes along which it repeats"
        )
    return broadcastable(name, value, shape)
