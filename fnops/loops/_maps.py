"""`vmap` with bounded memory."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fnops._core.arguments import below_limit, checked_chunk_size, function, option
from fnops._core.chunking.chunks import map_chunks
from fnops._core.dtypes import inexact, widen
from fnops._core.errors import ArgumentError, error_context
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.trees.paths import PyTree
from fnops._sharding.collectives import AxisName, shard_count, sum_shards
from fnops.loops._batch_size import batch_size
from fnops.loops._keys import with_mappable_keys


@allows_scalar_transfers
def vectorized_map(
    fn: Callable[[Any], PyTree],
    xs: PyTree,
    *,
    chunk_size: int | None = None,
    reduce: str | None = None,
    axis_name: AxisName = None,
) -> PyTree:
    """`vmap(fn)(xs)`, or its sum or mean, computed `chunk_size` examples at a time.

    Args:
        fn: From one example to a pytree of arrays. As with `vmap`, it is traced on every call.
        xs: A pytree of arrays that share the length of axis 0, which may be 0.
        chunk_size: Bounds the memory, that of a backward pass too, and need not divide the batch.
            None takes all examples at once.
        reduce: None stacks the results. `"sum"` and `"mean"` add them up chunk by chunk, so that
            memory does not grow with the batch, and give at least float32. A mean of none is 0.
        axis_name: `shard_map` or `vmap` axes over which `reduce` extends.

    Examples:
        >>> xs = {"a": jnp.arange(5), "b": jnp.ones(5)}
        >>> print(fnops.vectorized_map(lambda x: x["a"] + x["b"], xs, chunk_size=2))
        [1. 2. 3. 4. 5.]
        >>> print(fnops.vectorized_map(lambda x: x["a"] ** 2, xs, chunk_size=2, reduce="sum"))
        30.0
    """
    with error_context("vectorized_map"):
        mapped = jax.vmap(with_mappable_keys(function("fn", fn)))
        chunk_size = checked_chunk_size(chunk_size)
        count = batch_size("xs", xs) * shard_count(axis_name)
        if reduce is None:
            if axis_name is not None:
                raise ArgumentError(
                    "`axis_name` extends a reduction; pass `reduce` too, or neither"
                )
            return map_chunks(lambda chunk: (mapped(chunk), None), xs, chunk_size)[0]
        divisor = count if option("reduce", reduce, ("sum", "mean")) == "mean" else 1

        def sum_rows(y: Array) -> Array:
            # Dividing first keeps a mean finite where the sum would overflow.
            y = widen(inexact("fn(x)", y))
            return jnp.sum(y / jnp.maximum(jnp.asarray(divisor * 1.0), 1).astype(y.dtype), 0)

        def step(chunk: PyTree) -> tuple[None, PyTree]:
            return None, jax.tree.map(sum_rows, mapped(chunk))

        _, sums = map_chunks(step, xs, chunk_size)
        return sum_shards(sums, axis_name)


def pfor(fn: Callable[[Array], PyTree], iters: int, *, chunk_size: int | None = None) -> PyTree:
    """`fn(i)` for `i` in `range(iters)`, stacked along a new axis 0. See `vectorized_map`.

    `i` is a traced int32. It can index JAX arrays but not NumPy's, and a slice that starts at it
    is written with `lax.dynamic_slice`.

    Examples:
        >>> x = jnp.arange(6.0)
        >>> print(fnops.pfor(lambda i: x[i + 1] * x[i], 5, chunk_size=2))
        [ 0.  2.  6. 12. 20.]
    """
    with error_context("pfor"):
        mapped, chunk_size = jax.vmap(function("fn", fn)), checked_chunk_size(chunk_size)
        is_count = isinstance(iters, int | np.integer) and iters >= 0
        if not is_count and not jax.export.is_symbolic_dim(iters):
            raise ArgumentError(f"`iters` is {iters!r}; pass a Python int of at least 0")
        below_limit("iters", iters)
    indices = jnp.arange(iters, dtype=jnp.int32)
    return map_chunks(lambda chunk: (mapped(chunk), None), indices, chunk_size)[0]
