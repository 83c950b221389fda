"""Running a batched step over a batch, one chunk at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._compat.grouped_convolution import Step, replicate_grouped_convolutions
from fnops._compat.remat3 import checkpoint
from fnops._core.autodiff.remat import remat
from fnops._core.chunking.blocks import take_block
from fnops._core.trees.paths import PyTree
from fnops._sharding.batches import is_row_sharded, most_sharded_leaf, reshard_batch
from fnops._sharding.explicit import reshard_rows_like
from fnops._sharding.reshapes import merge_axes, num_shards_along, split_by_shard
from fnops._sharding.varying import cast_varying


def map_chunks(step: Step, batch: PyTree, size: int | None) -> tuple[PyTree, PyTree]:
    """`step(batch)`, computed from at most `size` examples at a time.

    `step` returns `(rows, sums)`. The chunks' rows are concatenated, and their sums are added.
    A remainder is a shorter chunk of its own, so `step` sees only real examples, each once.
    A backward pass computes each chunk again, and so is bounded in memory too. On a mesh, a chunk
    takes equally many examples, and at least one, from each shard of the batch.
    """
    step, batch = replicate_grouped_convolutions(step), reshard_batch(batch)
    length = jax.tree.leaves(batch)[0].shape[0]
    if size is None or not _can_split(length, size):
        return step(batch)
    batch = jax.tree.map(jnp.asarray, batch)
    most_sharded = most_sharded_leaf(batch, size)
    num_shards = num_shards_along(most_sharded, 0, size)
    if num_shards == 1 and not is_row_sharded(most_sharded):
        return _scan_chunks(step, batch, size, axis=0)

    # A scan refuses a sharded axis. So the batch becomes (shard, row), and the rows are scanned.
    def split_shards(x: Array) -> Array:
        return split_by_shard(reshard_rows_like(x, most_sharded), 0, num_shards)

    def merge_shards(x: Array) -> Array:
        return merge_axes(x, 0)

    def step_on_shards(chunk: PyTree) -> tuple[PyTree, PyTree]:
        rows, sums = step(jax.tree.map(merge_shards, chunk))
        return jax.tree.map(split_shards, rows), sums

    batch, rows_per_shard = jax.tree.map(split_shards, batch), max(size // num_shards, 1)
    rows, sums = _scan_chunks(step_on_shards, batch, rows_per_shard, axis=1)
    return jax.tree.map(merge_shards, rows), sums


def _can_split(length: int, size: int) -> bool:
    """A symbolic length can be split only into single examples, which leave no remainder."""
    return size == 1 if jax.export.is_symbolic_dim(length) else length > size


def _scan_chunks(step: Step, batch: PyTree, size: int, axis: int) -> tuple[PyTree, PyTree]:
    """Runs `step` on `size` entries of `axis` at a time, and once more on any remainder."""
    step = jax.jit(step)
    num_chunks, remainder = divmod(jax.tree.leaves(batch)[0].shape[axis], size)

    def slice_batch(start: int, stop: int | None) -> PyTree:
        return jax.tree.map(lambda x: lax.slice_in_dim(x, start, stop, axis=axis), batch)

    def scan(chunk_of: Callable, initial_sums: PyTree, xs: PyTree) -> tuple[PyTree, PyTree]:
        @remat
        def body(totals: PyTree, x: PyTree) -> tuple[PyTree, PyTree]:
            rows, sums = step(chunk_of(x))
            return jax.tree.map(jnp.add, totals, sums), rows

        sums, rows = lax.scan(body, initial_sums, xs)
        return jax.tree.map(lambda x: merge_axes(jnp.moveaxis(x, 0, axis), axis), rows), sums

    def stack_chunks(x: Array) -> Array:
        return jnp.moveaxis(split_by_shard(x, axis, num_chunks), axis, 0)

    if not remainder:
        zeros = _zero_sums(step, slice_batch(0, size))
        return scan(lambda chunk: chunk, zeros, jax.tree.map(stack_chunks, batch))

    # The chunks are read by index, since cutting the remainder off would copy the batch.
    def chunk_at(index: Array) -> PyTree:
        return jax.tree.map(lambda x: take_block(x, index * size, size, axis)[1], batch)

    last_rows, last_sums = checkpoint(step)(slice_batch(num_chunks * size, None))
    rows, sums = scan(chunk_at, last_sums, jnp.arange(num_chunks))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis), rows, last_rows), sums


def _zero_sums(step: Step, chunk: PyTree) -> PyTree:
    """Zeros of the same types as the sums of `step`, sharding included."""
    jaxpr, shapes = jax.make_jaxpr(lambda chunk: step(chunk)[1], return_shape=True)(chunk)

    def zeros(aval: Any) -> Array:
        sharding = aval.sharding if any(aval.sharding.spec) else None
        result = jnp.zeros(aval.shape, aval.dtype, out_sharding=sharding)
        return cast_varying(result, aval.mat.varying)

    return jax.tree.structure(shapes).unflatten(map(zeros, jaxpr.out_avals))
