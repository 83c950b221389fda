"""The terms of an embedding table, whose gradient adds rows at the ids that were looked up."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fnops.loops.factoring._terms import LEFT, RIGHT, Axis, Factor, Term, Unfactorable
from fnops.loops.graph._values import Value


class _Indices(NamedTuple):
    """Where the windows of a look-up start.

    Attributes:
        starts: From the arrays of `sources` to the starts along each axis that is indexed.
        clips: Whether a window that is out of bounds is moved back in. Otherwise it is dropped.
    """

    num_windows: int
    sources: Sequence[Value]
    starts: Callable[..., dict[int, Array]]
    clips: bool


def scatter_term(value: Value) -> Term:
    """What a `scatter_add` adds to its operand: the gradient of `table[ids]`."""
    _, indices, updates = value.inputs
    dims, rank = value.params["dimension_numbers"], len(value.shape)
    if dims.operand_batching_dims:
        raise Unfactorable("it is looked up along one axis for each index of another")
    sizes = iter(updates.shape[axis] for axis in dims.update_window_dims)
    window = [1 if axis in dims.inserted_window_dims else next(sizes) for axis in range(rank)]
    leading = [axis for axis in range(len(updates.shape)) if axis not in dims.update_window_dims]

    def starts(indices: Array) -> dict[int, Array]:
        return {axis: indices[..., i] for i, axis in enumerate(dims.scatter_dims_to_operand_dims)}

    rows = Factor((updates,), lambda x: x.transpose(*leading, *dims.update_window_dims))
    count = math.prod(indices.shape[:-1])
    clips = value.params["mode"] == lax.GatherScatterMode.CLIP
    return _lookup_term(value.shape, window, rows, _Indices(count, (indices,), starts, clips))


def slice_term(value: Value) -> Term:
    """What a `dynamic_update_slice` writes into zeros: the gradient of `table[one_id]`."""
    _, update, *starts = value.inputs
    indices = _Indices(1, starts, lambda *starts: dict(enumerate(starts)), clips=True)
    return _lookup_term(value.shape, update.shape, Factor((update,), lambda x: x), indices)


def _lookup_term(
    shape: Sequence[int], window: Sequence[int], updates: Factor, indices: _Indices
) -> Term:
    """The indexed axes of the table are the left side, and its other axes the right side."""
    if any(w not in (1, n) for w, n in zip(window, shape, strict=True)):
        raise Unfactorable("only part of an axis is looked up")
    rows, max_starts = indices.num_windows, [n - w for w, n in zip(window, shape, strict=True)]

    def row_starts(*arrays: Array) -> dict[int, Array]:
        dtype = jnp.int64 if any(x.dtype.itemsize > 4 for x in arrays) else jnp.int32
        return {axis: x.reshape(rows).astype(dtype) for axis, x in indices.starts(*arrays).items()}

    def flat_ids(*arrays: Array) -> Array:
        ids, starts = jnp.zeros(rows, jnp.int32), row_starts(*arrays)
        for axis, limit in enumerate(max_starts):
            ids = ids * (limit + 1) + jnp.clip(starts.get(axis, 0), 0, limit).astype(jnp.int32)
        return ids

    def drop_out_of_bounds(x: Array, *arrays: Array) -> Array:
        x = x.reshape(rows, -1)
        for axis, start in row_starts(*arrays).items():
            x = jnp.where(((start >= 0) & (start <= max_starts[axis]))[:, None], x, 0)
        return x

    sides = [LEFT if limit else RIGHT for limit in max_starts]
    right = updates if indices.clips else updates.map(drop_out_of_bounds, *indices.sources)
    left = Factor(tuple(indices.sources), flat_ids)
    return Term("look-up", rows, tuple(map(Axis, sides, shape)), left, right)
