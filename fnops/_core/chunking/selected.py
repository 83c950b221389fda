"""Running a costly step on only those rows of a batch that need it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.trees.paths import PyTree
from fnops._core.values import any_across_vmap
from fnops._sharding.explicit import reshard_rows_like
from fnops._sharding.reshapes import merge_axes, num_shards_along, split_axes, split_by_shard
from fnops._sharding.varying import cast_varying_as_result, unify_varying


def map_selected(
    step: Callable[[PyTree], PyTree], batch: PyTree, wanted: Array, results: PyTree, size: int = 1
) -> PyTree:
    """`results`, which hold one number per row, with those of `step` in the `wanted` rows.

    `step` gets `size` rows at a time, or one from each shard if that is more. Each shard's rows are
    divided into lanes, and every pass of a `while_loop` takes the next wanted row of each lane.
    Other rows therefore cost nothing, even under `vmap`, where a `cond` inside `map_chunks` would
    run for all of them. Unlike `map_chunks`, this has no derivative.
    """
    num_shards = num_shards_along(wanted, 0, size)
    shard_size = wanted.shape[0] // num_shards
    num_lanes = max(min(size // num_shards, shard_size), 1) if isinstance(shard_size, int) else 1
    lane_size = -(-shard_size // num_lanes)

    def split_shards(x: Array) -> Array:
        return split_by_shard(reshard_rows_like(x, wanted), 0, num_shards)

    def to_lanes(x: Array) -> Array:
        """From (row,) to (shard, lane, position in the lane)."""
        padded = jnp.pad(split_shards(x), [(0, 0), (0, num_lanes * lane_size - shard_size)])
        return split_axes(padded, [(num_shards,), (num_lanes, lane_size)])

    def from_lanes(x: Array) -> Array:
        return merge_axes(merge_axes(x, 1)[:, :shard_size], 0)

    def body(carry: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
        pending, results = carry
        first = lax.argmax(pending, 2, jnp.int32)
        taken = pending & (jnp.arange(lane_size, dtype=jnp.int32)[None, None] == first[..., None])
        rows = first + lane_size * jnp.arange(num_lanes, dtype=jnp.int32)[None]
        gather = jax.vmap(lambda x, rows: jnp.take(x, rows, 0, mode="clip"))
        updates = step(jax.tree.map(lambda x: merge_axes(gather(split_shards(x), rows), 0), batch))

        def update(new: Array, old: Array) -> Array:
            return jnp.where(taken, split_shards(new)[..., None], old)

        return pending & ~taken, jax.tree.map(update, updates, results)

    carry = unify_varying(jax.tree.map(to_lanes, (wanted, results)))
    carry = cast_varying_as_result(body, carry)
    _, results = lax.while_loop(lambda carry: any_across_vmap(carry[0]), body, carry)
    return jax.tree.map(from_lanes, results)
