"""The rules for embeddings, whose table's gradient adds rows at the ids that were looked up."""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array, lax

from fnops.loops.factoring._graph import Value
from fnops.loops.factoring._terms import LEFT, RIGHT, Axis, Factor, Term, Unfactorable


def scatter_term(value: Value) -> Term:
    """What a `scatter_add` adds to its operand."""
    _, indices, updates = value.inputs
    dims, rank = value.params["dimension_numbers"], len(value.shape)
    if dims.operand_batching_dims:
        raise Unfactorable("it is looked up along one axis for each index of another")
    sizes = iter(updates.shape[axis] for axis in dims.update_window_dims)
    window = [1 if axis in dims.inserted_window_dims else next(sizes) for axis in range(rank)]
    leading = [axis for axis in range(len(updates.shape)) if axis not in dims.update_window_dims]

    def starts(indices: Array) -> dict[int, Array]:
        return {axis: indices[..., i] for i, axis in enumerate(dims.scatter_dims_to_operand_dims)}

    return _term(
        value.shape,
        window,
        math.prod(indices.shape[:-1]),
        Factor((updates,), lambda x: x.transpose(*leading, *dims.update_window_dims)),
        (indices,),
        starts,
        clips=value.params["mode"] == lax.GatherScatterMode.CLIP,
    )


def slice_term(value: Value) -> Term:
    """What a `dynamic_update_slice` writes into zeros: the gradient of `table[one_id]`."""
    _, update, *starts = value.inputs
    row = Factor((update,), lambda x: x)
    return _term(
        value.shape, update.shape, 1, row, starts, lambda *s: dict(enumerate(s)), clips=True
    )


def _term(
    shape: Sequence[int],
    window: Sequence[int],
    rows: int,
    updates: Factor,
    sources: Sequence[Value],
    starts: Callable[..., dict[int, Array]],
    clips: bool,
) -> Term:
    """A window that starts out of bounds is moved back in if `clips`, and dropped otherwise."""
    if any(w not in (1, n) for w, n in zip(window, shape, strict=True)):
        raise Unfactorable("only part of an axis is looked up")
    last = [n - w for w, n in zip(window, shape, strict=True)]

    def positions(*arrays: Array) -> dict[int, Array]:
        wide = jnp.int64 if any(x.dtype.itemsize > 4 for x in arrays) else jnp.int32
        return {axis: x.reshape(rows).astype(wide) for axis, x in starts(*arrays).items()}

    def ids(*arrays: Array) -> Array:
        flat, given = jnp.zeros(rows, jnp.int32), positions(*arrays)
        for axis, limit in enumerate(last):
            flat = flat * (limit + 1) + jnp.clip(given.get(axis, 0), 0, limit).astype(jnp.int32)
        return flat

    def inside(x: Array, *arrays: Array) -> Array:
        x = x.reshape(rows, -1)
        for axis, start in positions(*arrays).items():
            x = jnp.where(((start >= 0) & (start <= last[axis]))[:, None], x, 0)
        return x

    axes = tuple(Axis(LEFT if limit else RIGHT, n) for limit, n in zip(last, shape, strict=True))
    right = updates if clips else updates.then(inside, *sources)
    return Term("look-up", rows, axes, Factor(tuple(sources), ids), right)
