"""Running a batched step over a batch, one chunk at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.blocks import take_block
from fnops._core.collectives import varying
from fnops._core.compiler import recomputed
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.shapes import is_larger, whole_along
from fnops.tree._paths import PyTree, paths

# From a chunk to what has an entry per example, and what is summed over the chunk.
Step = Callable[[PyTree], tuple[PyTree, PyTree]]


def checked_chunk_size(chunk_size: Any) -> int | None:
    if chunk_size is None:
        return None
    if isinstance(chunk_size, bool) or not isinstance(chunk_size, int | np.integer):
        raise ArgumentTypeError(f"`chunk_size` is {chunk_size!r}; pass a Python int, or None")
    if chunk_size < 1:
        raise ArgumentError(f"`chunk_size` is {chunk_size}; pass at least 1, or None")
    return int(chunk_size)


def batch_size(name: str, batch: PyTree) -> int:
    """The length that all leaves must share along axis 0."""
    shapes: list[Any] = [getattr(leaf, "shape", ()) for leaf in jax.tree.leaves(batch)]
    if not shapes:
        raise ArgumentError(
            f"`{name}` holds no arrays; pass at least one, with a leading batch axis"
        )
    for i, shape in enumerate(shapes):
        if not shape or shape[0] != shapes[0][0]:
            names = paths(batch)
            other = f", but {shapes[0]} at {names[0]!r}" if shape else ""
            raise ArgumentError(
                f"`{name}` has shape {shape} at {names[i]!r}{other}; pass arrays (not lists) of "
                "one length along axis 0, and close over what all examples share"
            )
    return shapes[0][0]


def over_chunks(step: Step, batch: PyTree, size: int | None) -> tuple[PyTree, PyTree]:
    """`step(batch)`, from at most `size` examples at a time.

    A remainder is a shorter chunk of its own, so `step` sees only real examples, each once.
    A backward pass computes each chunk again, and so is bounded in memory too.
    """
    length = jax.tree.leaves(batch)[0].shape[0]
    if size is None or not is_larger(length, size):
        return step(batch)
    batch = jax.tree.map(lambda x: whole_along(jnp.asarray(x), 0), batch)
    step, (count, rest) = jax.jit(step), divmod(length, size)

    @recomputed
    def body(totals: PyTree, item: PyTree) -> tuple[PyTree, PyTree]:
        if rest:  # Cutting the remainder off beforehand would copy the batch.
            item = jax.tree.map(lambda x: take_block(x, item * size, size, 0)[1], batch)
        rows, sums = step(item)
        return jax.tree.map(jnp.add, totals, sums), rows

    if rest:
        last, start = jax.checkpoint(step)(jax.tree.map(lambda x: x[-rest:], batch))
        items = jnp.arange(count)
    else:
        last, start = None, _zero_sums(step, jax.tree.map(lambda x: x[:size], batch))
        items = jax.tree.map(lambda x: x.reshape(count, size, *x.shape[1:]), batch)
    totals, rows = lax.scan(body, start, items)
    rows = jax.tree.map(lambda x: lax.collapse(x, 0, 2), rows)
    return jax.tree.map(lambda *x: jnp.concatenate(x), rows, last) if rest else rows, totals


def _zero_sums(step: Step, chunk: PyTree) -> PyTree:
    """Zeros typed as the sums are, their sharding included."""
    jaxpr, shapes = jax.make_jaxpr(lambda chunk: step(chunk)[1], return_shape=True)(chunk)

    def zeros(kind: Any) -> Array:
        sharding = kind.sharding if any(kind.sharding.spec) else None
        return varying(jnp.zeros(kind.shape, kind.dtype, out_sharding=sharding), kind.mat.varying)

    return jax.tree.structure(shapes).unflatten(map(zeros, jaxpr.out_avals))
