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

    `step` gets `size` rows at a time, or one from each shard if that is more. Other rows cost
    nothing, also under `vmap`, where a `cond` would run for all. It has no derivative.
    """
    shards = num_shards_along(wanted, 0, size)
    run = wanted.shape[0] // shards
    lanes = max(min(size // shards, run), 1) if isinstance(run, int) else 1
    depth = -(-run // lanes)

    def cut(x: Array) -> Array:
        return split_by_shard(reshard_rows_like(x, wanted), 0, shards)

    def in_lanes(x: Array) -> Array:
        padded = jnp.pad(cut(x), [(0, 0), (0, lanes * depth - run)])
        return split_axes(padded, [(shards,), (lanes, depth)])

    def in_rows(x: Array) -> Array:
        return merge_axes(merge_axes(x, 1)[:, :run], 0)

    def next_of_each_lane(carry: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
        pending, results = carry
        first = lax.argmax(pending, 2, jnp.int32)
        here = pending & (jnp.arange(depth, dtype=jnp.int32)[None, None] == first[..., None])
        rows = first + depth * jnp.arange(lanes, dtype=jnp.int32)[None]
        take = jax.vmap(lambda x, rows: jnp.take(x, rows, 0, mode="clip"))
        fresh = step(jax.tree.map(lambda x: merge_axes(take(cut(x), rows), 0), batch))
        return pending & ~here, jax.tree.map(
            lambda new, old: jnp.where(here, cut(new)[..., None], old), fresh, results
        )

    start = unify_varying(jax.tree.map(in_lanes, (wanted, results)))
    start = cast_varying_as_result(next_of_each_lane, start)
    _, results = lax.while_loop(lambda carry: any_across_vmap(carry[0]), next_of_each_lane, start)
    return jax.tree.map(in_rows, results)
