"""Reductions that extend across `shard_map` and `vmap` axes."""

import math
from collections.abc import Hashable, Sequence
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from fnops._core.errors import ArgumentError

AxisName = Hashable | Sequence[Hashable] | None
T = TypeVar("T")


def shard_count(axis_name: AxisName, argument: str = "axis_name") -> int:
    """Counts the shards that the named axes span, or 1 for None. An error names `argument`."""
    if axis_name is None:
        return 1
    try:
        return lax.axis_size(axis_name)
    except NameError:
        raise ArgumentError(
            f"`{argument}` {axis_name!r} names no enclosing axis; call this inside `shard_map` or "
            "`vmap(..., axis_name=...)`, or pass None (under plain `jit`, sharded arrays need none)"
        ) from None


def axis_tuple(axis_name: AxisName) -> tuple[Hashable, ...]:
    """Converts None, one name or several names to a tuple of names."""
    if isinstance(axis_name, list | tuple):
        return tuple(axis_name)
    return () if axis_name is None else (axis_name,)


def sum_shards(tree: T, axis_name: AxisName) -> T:
    """Sums each leaf over the named axes, if any."""
    if axis_name is None:
        return tree
    shard_count(axis_name)  # Checks the name.
    return lax.psum(tree, axis_name)


def count_kept(
    shape: Sequence[int],
    axes: tuple[int, ...],
    where: Array | None,
    axis_name: AxisName,
    dtype: DTypeLike,
) -> Array:
    """Counts the entries that `where` keeps along `axes`, over all shards of an array of `shape`.

    `where` must have the rank of `shape`, and the result has it too. Without a mask, the result is
    a scalar.
    """
    if where is None:
        size = math.prod(shape[a] for a in axes) * shard_count(axis_name)
        return jnp.asarray(size * 1.0, dtype)  # `float(size)` would refuse a symbolic size.
    repeats = math.prod(shape[a] for a in axes if where.shape[a] == 1)
    kept = jnp.sum(where, axes, dtype=jnp.int32, keepdims=True)  # float32 stops counting at 2**24.
    return sum_shards(kept.astype(dtype) * jnp.asarray(repeats * 1.0, dtype), axis_name)
