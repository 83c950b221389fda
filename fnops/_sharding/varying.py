"""Types that say along which `shard_map` axes an array varies."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
from jax import Array, lax

T = TypeVar("T")


def tracks_varying(name: Hashable) -> bool:
    """Whether types track variation along an axis. They do not for `vmap` or `check_vma=False`."""
    return name in varying_axes(lax.axis_index(name))


def varying_axes(x: Array) -> frozenset:
    """The `shard_map` axes along which `x` may differ. With `check_vma=False` there are none."""
    return jax.typeof(x).mat.varying


def cast_varying(tree: T, axes: frozenset) -> T:
    """Casts every leaf to vary along `axes`.

    The gradient of a replicated leaf is then summed across shards here, and not where it is used.
    """

    def cast(x: Array) -> Array:
        missing = tuple(sorted(axes - varying_axes(x), key=str))
        return lax.pcast(x, missing, to="varying") if missing else x

    return jax.tree.map(cast, tree)


def unify_varying(tree: T) -> T:
    """Casts every leaf to vary along each axis along which any leaf varies."""
    return cast_varying(tree, frozenset().union(*map(varying_axes, jax.tree.leaves(tree))))


def cast_varying_as_result(function: Callable[[T], Any], tree: T) -> T:
    """Casts every leaf to vary as `function(tree)` does. Its gradient then stays per shard."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return tree
    out_avals: list[Any] = jax.make_jaxpr(function)(tree).out_avals
    return cast_varying(tree, frozenset().union(*(aval.mat.varying for aval in out_avals)))
