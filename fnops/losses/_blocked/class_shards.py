"""Blocks of classes where the classes may be split across devices.

A block that crossed devices would have to be gathered. So each shard of the classes gets its own
loop, and their summaries are merged. Under `jit` on a mesh, a `vmap` runs the shards' loops.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._sharding.explicit import explicit_axes, reshard_rows_like
from fnops._sharding.reshapes import num_shards_along, split_by_shard
from fnops._sharding.varying import unify_varying
from fnops._tuning.choice import save_for_backward
from fnops.losses._blocked.block_sizes import BlockSize
from fnops.losses._blocked.class_blocks import (
    Blocks,
    Inputs,
    summarize_in_blocks,
    with_block_tangents,
)
from fnops.losses._classes import ClassAxis
from fnops.losses._head import Head
from fnops.losses._statistics.statistic import Statistic, Summary

_SMALL_COPIES = 2**22  # Entries on each device.


def summarize_by_shard(
    heads: tuple[Head, ...], classes: ClassAxis, block_size: BlockSize, statistic: Statistic
) -> Summary:
    """The summary of all the classes."""
    kernel = heads[0].kernel
    num_shards = num_shards_along(kernel, 1, block_size.total)
    shard_classes = kernel.shape[1] // num_shards
    blocks = Blocks(
        min(block_size.per_shard(num_shards), shard_classes), shard_classes, classes.count
    )
    inputs, first_id = unify_varying((Inputs(statistic, heads), classes.first_id()))

    summarize = functools.partial(summarize_in_blocks, blocks)
    anchors, sums = _for_each_shard(summarize, num_shards, inputs, first_id)
    shards = ClassAxis((*classes.rows, num_shards), classes.axis, classes.axis_name)
    if num_shards > 1 or classes.axis_name is not None:
        constant = lax.stop_gradient(inputs.statistic)
        merged = constant.merge_anchors(shards, anchors)
        anchors, sums = merged, constant.rescale(sums, anchors, merged)
    anchors, sums = save_for_backward((anchors, sums))

    def differentiable(inputs: Inputs, first_id: Array, sums: Any) -> Any:
        return with_block_tangents(blocks, *unify_varying((inputs, first_id, (anchors, sums))))

    sums = _for_each_shard(differentiable, num_shards, inputs, first_id, sums)
    return anchors, jax.tree.map(shards.sum, sums)


def _for_each_shard(
    function: Callable[..., Any], num_shards: int, inputs: Inputs, first_id: Array, *per_shard: Any
) -> Any:
    """`function` of each shard's part of its arguments. The results' last axis is the shards'."""
    (hidden, kernel, _), *other_heads = inputs.heads
    if num_shards == 1:
        return function(inputs, first_id, *per_shard)

    def for_one(hidden: Array, columns: list[Array], offset: Array, per_shard: Any) -> Any:
        head = inputs.heads[0]._replace(hidden=hidden)
        shard = inputs._replace(heads=(head, *other_heads)).with_columns(columns)
        per_shard = jax.tree.map(lambda x: x[..., None], per_shard)
        return jax.tree.map(lambda x: x[..., 0], function(shard, first_id + offset, *per_shard))

    columns = [split_by_shard(x, x.ndim - 1, num_shards) for x in inputs.columns()]
    offsets = jnp.arange(0, kernel.shape[1], kernel.shape[1] // num_shards, dtype=jnp.int32)
    offsets = reshard_rows_like(offsets, kernel.T)
    copies = _copy_for_each_shard(hidden, kernel, num_shards) if per_shard else None
    if copies is None:
        return jax.vmap(for_one, (None, -2, 0, -1), -1)(hidden, columns, offsets, per_shard)
    return jax.vmap(for_one, (0, -2, 0, -1), -1)(copies, columns, offsets, per_shard)


def _copy_for_each_shard(hidden: Array, kernel: Array, num_shards: int) -> Array | None:
    """With these copies, the gradient of `hidden` is all-reduced once, and not for each block."""
    sharding, shape = jax.typeof(kernel).sharding, (num_shards, *hidden.shape)
    if explicit_axes(kernel):
        spec = jax.P(sharding.spec[1], *jax.typeof(hidden).sharding.spec)
        return jnp.broadcast_to(hidden, shape, out_sharding=sharding.update(spec=spec))
    # Auto axes may split the tokens instead. The copies then save nothing, so they must be small.
    num_devices = math.prod(sharding.mesh.shape[name] for name in sharding.mesh.auto_axes)
    size = math.prod(shape)
    is_small = isinstance(size, int) and size // num_devices <= max(kernel.size, _SMALL_COPIES)
    return jnp.broadcast_to(hidden, shape) if is_small else None
