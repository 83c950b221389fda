"""Blocks of classes under `jit` on a mesh, where the kernel may be split by class.

A block that crossed devices would have to be gathered. So each shard of the classes gets its own
loop, and the loss merges their statistics.
"""

import jax
import jax.numpy as jnp
from jax import Array

from fnops._sharding.explicit import explicit_axes, reshard_rows_like
from fnops._sharding.reshapes import num_shards_along, split_by_shard
from fnops.losses._class_blocks import stats_in_blocks
from fnops.losses._head import Head, SoftmaxStats


def stats_by_shard(head: Head, ids: Array, block_size: int) -> SoftmaxStats:
    """The statistics of each shard of the classes, along the last axis. Off a mesh there is one."""
    num_classes, num_shards = head.kernel.shape[1], num_shards_along(head.kernel, 1, block_size)
    if num_shards == 1 and not explicit_axes(head.kernel):
        return stats_in_blocks(head, ids, block_size)

    def shard_stats(shard: Head, first_id: Array) -> SoftmaxStats:
        return stats_in_blocks(shard, ids - first_id, max(block_size // num_shards, 1))

    kernel, bias = jax.tree.map(
        lambda x: split_by_shard(x, x.ndim - 1, num_shards), (head.kernel, head.bias)
    )
    first_ids = jnp.arange(0, num_classes, num_classes // num_shards, dtype=jnp.int32)
    first_ids = reshard_rows_like(first_ids, head.kernel.T)
    hidden, hidden_axis = head.hidden, None
    if explicit_axes(kernel):
        # With a copy of `hidden` for each shard, its gradient is all-reduced once, not per block.
        sharding = jax.typeof(kernel).sharding
        sharding = sharding.update(spec=jax.P(sharding.spec[1], *jax.typeof(hidden).sharding.spec))
        hidden = jnp.broadcast_to(hidden, (num_shards, *hidden.shape), out_sharding=sharding)
        hidden_axis = 0
    in_axes = Head(hidden_axis, 1, 0), 0  # pyright: ignore[reportArgumentType]
    stats = jax.vmap(shard_stats, in_axes, out_axes=-1)(Head(hidden, kernel, bias), first_ids)
    return jax.tree.map(lambda x: x[..., 0, :], stats)
