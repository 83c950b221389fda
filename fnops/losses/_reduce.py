"""The one path for masks, weights and reduction that all losses share."""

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

REDUCTION_OPTIONS = ("reduction", "axis_name")
REDUCTIONS = ("none", "sum", "mean", "weighted_mean")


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
    return finish(losses, weights, loss_mask(where, losses.shape), reduction, axis_name)


def loss_mask(where: ArrayLike | None, shape: Sequence[int]) -> Array | None:
    """The `where` argument of a loss whose unreduced result has `shape`."""
    return None if where is None else _per_loss("where", boolean("where", where), shape)


def finish(
    losses: Array,
    weights: ArrayLike | None,
    where: Array | None,
    reduction: str,
    axis_name: AxisName,
    label_weights: Array | None = None,
) -> Array:
    """`reduce_loss` for a checked mask. `label_weights` enter only the weighted mean's divisor."""
    losses = masked(where, losses)
    if option("reduction", reduction, REDUCTIONS) == "none":
        return losses if weights is None else losses * _shares(losses, weights, where)

    def total(shares: Array, shrink: ArrayLike) -> Array:
        return jnp.sum(losses * shares * shrink)

    return finish_total(total, losses, weights, where, reduction, axis_name, label_weights)


def finish_total(
    total: Callable[[Array, ArrayLike], Array],
    losses: Array,
    weights: ArrayLike | None,
    where: Array | None,
    reduction: str,
    axis_name: AxisName,
    label_weights: Array | None = None,
) -> Array:
    """`finish` with a reduction, where `total(shares, shrink)` sums the kept losses times both.

    Only the type of `losses` is used.
    """
    reduction = option("reduction", reduction, REDUCTIONS)
    shares = _shares(losses, weights, where)
    if reduction == "sum":
        return sum_shards(total(shares, 1.0), axis_name)
    if reduction == "mean" or (weights is None and label_weights is None):
        axes = tuple(range(losses.ndim))
        divisor = count_kept(losses.shape, axes, where, axis_name, losses.dtype).reshape(())
    else:
        mass = shares if label_weights is None else shares * label_weights
        divisor = flush_subnormals(sum_shards(jnp.sum(masked(where, mass)), axis_name))
    shrink = pow2_scale(jnp.abs(divisor))  # The sum may overflow where the mean does not.
    divisor = jnp.where(divisor == 0, jnp.inf, divisor * shrink)
    return sum_shards(total(shares, shrink), axis_name) / divisor


def _shares(losses: Array, weights: ArrayLike | None, where: Array | None) -> Array:
    """Each loss's weight. That of a masked one is finite."""
    if weights is None:
        return jnp.ones_like(losses)
    weights = _per_loss("weights", real("weights", weights), losses.shape)
    return masked(where, jnp.ones_like(losses) * weights.astype(losses.dtype))


def _per_loss(name: str, value: Array, shape: Sequence[int]) -> Array:
    if value.ndim not in (0, len(shape)):
        raise ArgumentError(
            f"`{name}` has shape {value.shape}, but the unreduced losses have {tuple(shape)}; pass "
            f"a scalar or an array of rank {len(shape)}, with 1 for the axes along which it repeats"
        )
    return broadcastable(name, value, shape)
