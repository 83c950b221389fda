"""Reductions that extend across `shard_map` and `vmap` axes."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from fnops._core.errors import ArgumentError

AxisName = Hashable | Sequence[Hashable] | None
T = TypeVar("T")


def shard_count(axis_name: AxisName, argument: str = "axis_name") -> int:
    """How many shards the named axes span: 1 if there are none."""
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
    """None, one name or several, as a tuple."""
    if isinstance(axis_name, list | tuple):
        return tuple(axis_name)
    return () if axis_name is None else (axis_name,)


def is_tracked(name: Hashable) -> bool:
    """Whether types say what varies along an axis: not under `vmap`, or `check_vma=False`."""
    return name in varying_axes(lax.axis_index(name))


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
    """How many entries of an array of `shape` a mask of its rank keeps along `axes`.

    The result is a scalar without a mask, and has the rank of `shape` with one.
    """
    if where is None:
        size = math.prod(shape[a] for a in axes) * shard_count(axis_name)
        return jnp.asarray(size * 1.0, dtype)
    repeats = math.prod(shape[a] for a in axes if where.shape[a] == 1)
    kept = jnp.sum(where, axes, dtype=jnp.int32, keepdims=True)  # A float sum stalls at 2**24.
    return sum_shards(kept.astype(dtype) * jnp.asarray(repeats * 1.0, dtype), axis_name)


def varying_axes(x: Array) -> frozenset:
    """The `shard_map` axes along which `x` may differ. With `check_vma=False` there are none."""
    return jax.typeof(x).mat.varying


def varying(tree: T, axes: frozenset) -> T:
    """Types every leaf as differing along `axes`.

    The gradient of a replicated leaf is then summed across shards here, and not where it is used.
    """

    def cast(x: Array) -> Array:
        missing = tuple(sorted(axes - varying_axes(x), key=str))
        return lax.pcast(x, missing, to="varying") if missing else x

    return jax.tree.map(cast, tree)


def vary_alike(tree: T) -> T:
    """Types every leaf as differing along each axis on which any does."""
    return varying(tree, frozenset().union(*map(varying_axes, jax.tree.leaves(tree))))


def vary_as_result(function: Callable[[T], Any], tree: T) -> T:
    """Types every leaf as `function(tree)` is, so that each shard's derivative stays its own."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return tree
    results: list[Any] = jax.make_jaxpr(function)(tree).out_avals
    return varying(tree, frozenset().union(*(result.mat.varying for result in results)))
