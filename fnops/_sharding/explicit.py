"""Reading and changing the sharding in the type of an array on an Explicit mesh."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array
from jax.sharding import NamedSharding

T = TypeVar("T")


def explicit_sharding(x: Array) -> NamedSharding | None:
    """Returns the sharding in the type of `x`, or None if it shards no axis."""
    sharding = jax.typeof(x).sharding
    return sharding if any(entry is not None for entry in sharding.spec) else None


def explicit_axes(x: Array) -> set:
    """Returns the Explicit mesh axes over which `x` is sharded."""
    return set(jax.tree.leaves(tuple(jax.typeof(x).sharding.spec)))


def reshard_like(x: Array, other: Array) -> Array:
    """Shards `x` like `other` along the axes of equal size, which a select requires.

    `x` keeps its own sharding over mesh axes that `other` does not use.
    """
    if (sharding := explicit_sharding(other)) is None or np.ndim(x) != other.ndim:
        return x
    sizes = zip(sharding.spec, x.shape, other.shape, strict=True)
    spec = [entry if n == m else None for entry, n, m in sizes]
    if (own := explicit_sharding(x)) is not None:
        used = explicit_axes(other)
        kept = (None if used & set(jax.tree.leaves(entry)) else entry for entry in own.spec)
        spec = [entry or own_entry for entry, own_entry in zip(spec, kept, strict=True)]
        if spec == list(own.spec):
            return x
    return jax.sharding.reshard(x, sharding.update(spec=jax.P(*spec)))


def reshard_rows_like(x: Array, other: Array) -> Array:
    """Shards axis 0 of `x` like that of `other`."""
    sharding, own = explicit_sharding(other), jax.typeof(x).sharding.spec
    if sharding is None or own[0] == sharding.spec[0]:
        return x
    return jax.sharding.reshard(x, sharding.update(spec=jax.P(sharding.spec[0], *own[1:])))


def replicate_axes(x: Array, *axes: int) -> Array:
    """All-gathers `x` along those of `axes` that are explicitly sharded."""
    if (sharding := explicit_sharding(x)) is None:
        return x
    spec = [None if i in axes else entry for i, entry in enumerate(sharding.spec)]
    return jax.sharding.reshard(x, sharding.update(spec=jax.P(*spec)))


def replicate(x: Array) -> Array:
    """All-gathers `x` along every axis that is explicitly sharded."""
    return replicate_axes(x, *range(np.ndim(x)))


def replicate_in_context(x: Array) -> Array:
    """Like `replicate`, for an array that may come from inside an `auto_axes` call."""
    mesh, own = jax.sharding.get_abstract_mesh(), jax.typeof(x).sharding.mesh
    if mesh.explicit_axes and not own.empty and own != mesh:
        return jax.sharding.reshard(x, NamedSharding(mesh, jax.P()))
    return replicate(x)


def gather_over(x: Array, mesh_axes: set) -> Array:
    """All-gathers `x` over these Explicit mesh axes, and keeps it sharded over any others."""
    if not explicit_axes(x) & mesh_axes:
        return x
    sharding = jax.typeof(x).sharding
    kept = (
        tuple(n for n in jax.tree.leaves(names) if n not in mesh_axes) for names in sharding.spec
    )
    return jax.sharding.reshard(x, sharding.update(spec=jax.P(*(names or None for names in kept))))


def replicated_sharding(x: Array) -> NamedSharding | None:
    """The `out_sharding` of a sum over an axis of `x` that may be explicitly sharded."""
    sharding = explicit_sharding(x)
    return sharding and sharding.update(spec=jax.P())


def take_static(x: Array, positions: np.ndarray, axis: int) -> Array:
    """Takes the entries at static, in-bounds `positions` along `axis`, and keeps the sharding."""
    entries = x.at[(slice(None),) * axis + (positions,)]
    return entries.get(mode="promise_in_bounds", out_sharding=explicit_sharding(x))


def with_auto_axes(function: Callable[..., T], like: Callable[..., Any], *args: Any) -> T:
    """Calls `function(*args)`, with Explicit mesh axes treated as Auto ones inside it.

    Selects, gathers and loops then need no shardings spelled out. `like(*args)` is only traced.
    It returns arrays whose shardings the results take along their leading axes.
    """
    in_shardings = [s for x in jax.tree.leaves(args) if (s := explicit_sharding(x)) is not None]
    if not in_shardings:
        return function(*args)
    mesh: Any = in_shardings[0].mesh
    out_shardings = jax.tree.map(
        lambda x: NamedSharding(mesh, jax.typeof(x).sharding.spec), like(*args)
    )
    with jax.sharding.use_abstract_mesh(mesh):
        auto_function: Any = jax.sharding.auto_axes(
            function, axes=mesh.explicit_axes, out_sharding=out_shardings
        )
        return auto_function(*args)
