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
    lanes = _Lanes(wanted, size)

    def update(results: PyTree, rows: PyTree, taken: Array) -> PyTree:
        def write(new: Array, old: Array) -> Array:
            return jnp.where(taken, lanes.split_shards(new)[..., None], old)

        return jax.tree.map(write, step(rows), results)

    results = lanes.visit(update, batch, jax.tree.map(lanes.split, results))
    return jax.tree.map(lanes.merge, results)


def sum_selected(
    step: Callable[[PyTree, Array], PyTree], batch: PyTree, wanted: Array, totals: PyTree
) -> PyTree:
    """Like `map_selected`, but adds `step(rows, is_wanted)` to `totals`.

    `step` gets one row from each shard, and must leave out those that are not wanted.
    """

    def update(totals: PyTree, rows: PyTree, taken: Array) -> PyTree:
        return jax.tree.map(jnp.add, totals, step(rows, merge_axes(taken.any(2), 0)))

    return _Lanes(wanted, 1).visit(update, batch, totals)


class _Lanes:
    """The rows of a batch, arranged as (shard, lane, position in the lane)."""

    def __init__(self, wanted: Array, size: int) -> None:
        self._wanted, self._num_shards = wanted, num_shards_along(wanted, 0, size)
        self._shard_size = rows = wanted.shape[0] // self._num_shards
        self._count = max(min(size // self._num_shards, rows), 1) if isinstance(rows, int) else 1
        self._length = -(-rows // self._count)

    def split_shards(self, x: Array) -> Array:
        return split_by_shard(reshard_rows_like(x, self._wanted), 0, self._num_shards)

    def split(self, x: Array) -> Array:
        padding = [(0, 0), (0, self._count * self._length - self._shard_size)]
        padded = jnp.pad(self.split_shards(x), padding)
        return split_axes(padded, [(self._num_shards,), (self._count, self._length)])

    def merge(self, x: Array) -> Array:
        return merge_axes(merge_axes(x, 1)[:, : self._shard_size], 0)

    def visit(self, update: Callable[..., PyTree], batch: PyTree, state: PyTree) -> PyTree:
        """Repeats `state = update(state, rows, taken)`. `taken` flags the wanted ones of `rows`."""
        gather = jax.vmap(lambda x, indices: jnp.take(x, indices, 0, mode="clip"))

        def body(carry: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
            pending, state = carry
            first = lax.argmax(pending, 2, jnp.int32)
            positions = jnp.arange(self._length, dtype=jnp.int32)[None, None]
            taken = pending & (positions == first[..., None])
            indices = first + self._length * jnp.arange(self._count, dtype=jnp.int32)[None]
            rows = jax.tree.map(
                lambda x: merge_axes(gather(self.split_shards(x), indices), 0), batch
            )
            return pending & ~taken, update(state, rows, taken)

        carry = cast_varying_as_result(body, unify_varying((self.split(self._wanted), state)))
        return lax.while_loop(lambda carry: any_across_vmap(carry[0]), body, carry)[1]
