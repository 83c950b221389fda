"""Running a batched step over a batch, one chunk at a time."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._compat.grouped_convolution import Step, replicate_grouped_convolutions
from fnops._compat.remat3 import checkpoint
from fnops._core.autodiff.remat import remat
from fnops._core.chunking.blocks import take_block
from fnops._core.shapes import is_larger
from fnops._core.trees.paths import PyTree
from fnops._sharding.batches import is_row_sharded, most_sharded_leaf, reshard_batch
from fnops._sharding.explicit import reshard_rows_like
from fnops._sharding.reshapes import merge_axes, num_shards_along, split_by_shard
from fnops._sharding.varying import cast_varying


def map_chunks(step: Step, batch: PyTree, size: int | None) -> tuple[PyTree, PyTree]:
    """`step(batch)`, from at most `size` examples at a time.

    A remainder is a shorter chunk of its own, so `step` sees only real examples, each once.
    A backward pass computes each chunk again, and so is bounded in memory too. On a mesh, a chunk
    takes equally many examples, and at least one, from each shard of the batch.
    """
    step, batch = replicate_grouped_convolutions(step), reshard_batch(batch)
    length = jax.tree.leaves(batch)[0].shape[0]
    if size is None or not is_larger(length, size):
        return step(batch)
    batch = jax.tree.map(jnp.asarray, batch)
    widest = most_sharded_leaf(batch, size)
    shards = num_shards_along(widest, 0, size)
    if shards == 1 and not is_row_sharded(widest):  # A scan refuses a split axis 0.
        return _scanned(step, batch, size, 0)

    def cut(x: Array) -> Array:
        return split_by_shard(reshard_rows_like(x, widest), 0, shards)

    def step_on_runs(chunk: PyTree) -> tuple[PyTree, PyTree]:
        rows, sums = step(jax.tree.map(lambda x: merge_axes(x, 0), chunk))
        return jax.tree.map(cut, rows), sums

    rows, sums = _scanned(step_on_runs, jax.tree.map(cut, batch), max(size // shards, 1), 1)
    return jax.tree.map(lambda x: merge_axes(x, 0), rows), sums


def _scanned(step: Step, batch: PyTree, size: int, axis: int) -> tuple[PyTree, PyTree]:
    """`step` on `size` entries of `axis` at a time."""
    step, (count, rest) = jax.jit(step), divmod(jax.tree.leaves(batch)[0].shape[axis], size)

    @remat
    def body(totals: PyTree, item: PyTree) -> tuple[PyTree, PyTree]:
        if rest:  # Cutting the remainder off beforehand would copy the batch.
            item = jax.tree.map(lambda x: take_block(x, item * size, size, axis)[1], batch)
        rows, sums = step(item)
        return jax.tree.map(jnp.add, totals, sums), rows

    def part(start: int, end: int | None) -> PyTree:
        return jax.tree.map(lambda x: lax.slice_in_dim(x, start, end, axis=axis), batch)

    if rest:
        (last, start), items = checkpoint(step)(part(count * size, None)), jnp.arange(count)
    else:
        last, start = None, _zero_sums(step, part(0, size))
        items = jax.tree.map(lambda x: jnp.moveaxis(split_by_shard(x, axis, count), axis, 0), batch)
    totals, rows = lax.scan(body, start, items)
    rows = jax.tree.map(lambda x: merge_axes(jnp.moveaxis(x, 0, axis), axis), rows)
    return jax.tree.map(lambda *x: jnp.concatenate(x, axis), rows, last) if rest else rows, totals


def _zero_sums(step: Step, chunk: PyTree) -> PyTree:
    """Zeros typed as the sums are, their sharding included."""
    jaxpr, shapes = jax.make_jaxpr(lambda chunk: step(chunk)[1], return_shape=True)(chunk)

    def zeros(kind: Any) -> Array:
        sharding = kind.sharding if any(kind.sharding.spec) else None
        return cast_varying(
            jnp.zeros(kind.shape, kind.dtype, out_sharding=sharding), kind.mat.varying
        )

    return jax.tree.structure(shapes).unflatten(map(zeros, jaxpr.out_avals))
