"""The engine for a loss on a head's logits that never holds all of them.

A loss is a function of each row's `SoftmaxStats`. Two loops can compute those:

- `_class_blocks.py` takes blocks of classes. It suits every platform, reduction and mesh.
- `_gpu/token_blocks.py` takes blocks of tokens. It saves a matrix product, but needs a reduction.

A new loss on the same statistics needs only its own `row_losses`. A new statistic needs a field of
`SoftmaxStats`, its formula in `softmax_stats`, and its update and tangent in `_class_blocks.py`.
Token blocks differentiate the plain formula, and so need nothing.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import checked_chunk_size, option
from fnops._core.dtypes import wide_dtype
from fnops._sharding.collectives import AxisName
from fnops._sharding.varying import unify_varying
from fnops.losses._block_sizes import CPU_LIMITS, GPU_LIMITS
from fnops.losses._class_shards import stats_by_shard
from fnops.losses._classes import ClassAxis
from fnops.losses._gpu import token_blocks
from fnops.losses._head import Head, SoftmaxStats
from fnops.losses._reduce import REDUCTIONS, apply_reduction, reduce_weighted_sum


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadLoss:
    """One call of a loss. In masked rows, `head.hidden` and `ids` must already be 0."""

    # `row_losses(classes, stats, ids, *scalars)` gives the unreduced losses. It must not close over
    # traced values: they go in `scalars`.
    row_losses: Callable[..., Array]
    scalars: tuple
    head: Head
    ids: Array  # (..., 1)
    classes: ClassAxis
    weights: ArrayLike | None
    where: Array | None
    reduction: str
    axis_name: AxisName

    def evaluate(self, compute_stats: Callable[[Head, Array], SoftmaxStats]) -> Array:
        """The result of the call, with the statistics from `compute_stats(head, ids)`."""
        local_ids = self.ids - self.classes.ids()[..., :1]  # From this shard's first class.
        stats = compute_stats(*unify_varying((self.head, local_ids)))
        losses = self.row_losses(self.classes, stats, self.ids, *self.scalars)
        return apply_reduction(losses, self.weights, self.where, self.reduction, self.axis_name)


def blocked_versions(
    loss: HeadLoss, chunk_size: int | None
) -> tuple[Callable[[], Array], Callable[[], Array]]:
    """The CPU's and the GPU's way to compute `loss`, to be passed to `tuned`."""
    chunk_size, num_classes = checked_chunk_size(chunk_size), loss.head.kernel.shape[1]

    @functools.cache  # Equal sizes then give one function, which `tuned` traces only once.
    def in_class_blocks(block_size: int) -> Callable[[], Array]:
        return lambda: loss.evaluate(functools.partial(stats_by_shard, block_size=block_size))

    cpu, gpu = (
        in_class_blocks(min(chunk_size or limits.block_size(loss.head), num_classes))
        for limits in (CPU_LIMITS, GPU_LIMITS)
    )
    if (
        option("reduction", loss.reduction, REDUCTIONS) != "none"
        and chunk_size is None
        and loss.classes.axis_name is None
        and token_blocks.is_worthwhile(loss.head)
    ):
        gpu = functools.partial(_in_token_blocks, loss)
    return cpu, gpu


def _in_token_blocks(loss: HeadLoss) -> Array:
    # The loop flattens the rows, so the classes are on axis 1 of every block.
    classes = ClassAxis((loss.ids.size, loss.classes.count), 1)
    row_losses = functools.partial(loss.row_losses, classes)

    def weighted_sum(weights: Array, scale: ArrayLike) -> Array:
        weights = weights * scale
        keep = jnp.broadcast_to(True if loss.where is None else loss.where, weights.shape)
        head = loss.head._replace(hidden=loss.head.hidden.reshape(weights.size, -1))
        rows = token_blocks.Rows(
            loss.ids.reshape(-1, 1), keep.ravel(), weights.ravel(), loss.scalars
        )
        return token_blocks.weighted_sum(row_losses, head, rows)

    return reduce_weighted_sum(
        weighted_sum,
        like=jnp.zeros_like(loss.ids[..., 0], wide_dtype(loss.head.hidden.dtype)),
        weights=loss.weights,
        where=loss.where,
        reduction=loss.reduction,
        axis_name=loss.axis_name,
    )
