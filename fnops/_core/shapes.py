"""Shapes that may be symbolic, and changes to them that keep an explicit sharding."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import NamedSharding

from fnops._core.errors import ArgumentError

T = TypeVar("T")


def explicit_sharding(x: Array) -> NamedSharding | None:
    """The sharding in the type of `x`, if that splits any axis."""
    sharding = jax.typeof(x).sharding
    return sharding if any(entry is not None for entry in sharding.spec) else None


def explicit_axes(x: Array) -> set:
    """The mesh axes that the type of `x` says it is split over."""
    return set(jax.tree.leaves(tuple(jax.typeof(x).sharding.spec)))


def sharded_like(x: Array, other: Array) -> Array:
    """`x`, split as `other` is along the axes in which they agree. A select demands that."""
    if (sharding := explicit_sharding(other)) is None or np.ndim(x) != other.ndim:
        return x
    sizes = zip(sharding.spec, x.shape, other.shape, strict=True)
    spec = [entry if n == m else None for entry, n, m in sizes]
    if (own := explicit_sharding(x)) is not None:  # It keeps splits over other mesh axes.
        kept = (None if explicit_axes(other) & set(jax.tree.leaves(e)) else e for e in own.spec)
        spec = [entry or own_entry for entry, own_entry in zip(spec, kept, strict=True)]
        if spec == list(own.spec):
            return x
    return jax.sharding.reshard(x, sharding.update(spec=jax.P(*spec)))


def rows_like(x: Array, other: Array) -> Array:
    """`x`, with axis 0 split as that of `other` is."""
    sharding, own = explicit_sharding(other), jax.typeof(x).sharding.spec
    if sharding is None or own[0] == sharding.spec[0]:
        return x
    return jax.sharding.reshard(x, sharding.update(spec=jax.P(sharding.spec[0], *own[1:])))


def split_axes(x: Array, parts: Sequence[Sequence[int]]) -> Array:
    """Reshapes each axis into its `parts`, the first of which takes over its sharding."""
    shape = [size for sizes in parts for size in sizes]
    if (sharding := explicit_sharding(x)) is None:
        return x.reshape(shape)
    pairs = zip(sharding.spec, parts, strict=True)
    spec = [entry if i == 0 else None for entry, sizes in pairs for i in range(len(sizes))]
    return lax.reshape(x, shape, out_sharding=sharding.update(spec=jax.P(*spec)))


def whole_along(x: Array, *axes: int) -> Array:
    """`x`, gathered along those of `axes` that are explicitly sharded."""
    if (sharding := explicit_sharding(x)) is None:
        return x
    spec = [None if i in axes else entry for i, entry in enumerate(sharding.spec)]
    return jax.sharding.reshard(x, sharding.update(spec=jax.P(*spec)))


def unsplit(x: Array) -> Array:
    """`x`, gathered along every axis that is explicitly sharded."""
    return whole_along(x, *range(np.ndim(x)))


def unsplit_reshape(x: Array, shape: Sequence[int]) -> Array:
    """A reshape to a result that is not split. Under `vmap`, jax 0.10.2 must be told so."""
    mesh = jax.typeof(x).sharding.mesh
    return jnp.reshape(
        x, shape, out_sharding=NamedSharding(mesh, jax.P()) if mesh.explicit_axes else None
    )


def merge_axes(x: Array, axis: int) -> Array:
    """Reshapes `axis` and the next one into one, which takes over the sharding of the first."""
    if (sharding := explicit_sharding(x)) is None:
        return lax.collapse(x, axis, axis + 2)
    shape = (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])
    spec = jax.P(*(entry for i, entry in enumerate(sharding.spec) if i != axis + 1))
    return lax.reshape(x, shape, out_sharding=sharding.update(spec=spec))


def cut_by_shard(x: Array, axis: int, shards: int) -> Array:
    """Reshapes `axis` into `shards` runs. A slice of every run then needs no communication."""
    return split_axes(
        x, [(shards, n // shards) if i == axis else (n,) for i, n in enumerate(x.shape)]
    )


def likely_shards(x: Array, axis: int, most: int) -> int:
    """Into how many equal runs to cut `axis`, so that none lies on two devices.

    With Auto mesh axes the type does not say which split it. The answer then suits all of them, as
    far as it can while staying within `most`, or the size of the mesh's first axis if that is more.
    """
    sharding, length = jax.typeof(x).sharding, x.shape[axis]
    if (names := sharding.spec[axis]) is not None:
        return math.prod(sharding.mesh.shape[name] for name in jax.tree.leaves(names))
    sizes = [n for name in sharding.mesh.auto_axes if (n := sharding.mesh.shape[name]) > 1]
    if not sizes or not isinstance(length, int):
        return 1
    common = math.gcd(length, math.prod(sizes))
    return max(n for n in range(1, min(common, max(most, sizes[0])) + 1) if common % n == 0)


def take_static(x: Array, positions: np.ndarray, axis: int) -> Array:
    """The entries at known `positions` along an axis."""
    entries = x.at[(slice(None),) * axis + (positions,)]
    return entries.get(mode="promise_in_bounds", out_sharding=explicit_sharding(x))


def is_larger(size: int, limit: int) -> bool:
    """Whether `size` is known to exceed `limit`. A symbolic size is not."""
    return isinstance(size, int) and size > limit


def broadcast_shape(**shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape to which all the named ones broadcast."""
    try:
        return jnp.broadcast_shapes(*shapes.values())
    except (TypeError, ValueError):
        found = ", ".join(f"`{name}` {tuple(shape)}" for name, shape in shapes.items())
        raise ArgumentError(
            f"these shapes do not broadcast: {found}; counting from the last axis, pass equal "
            "sizes or 1"
        ) from None


def same_rank(*arrays: Array) -> list[Array]:
    """The arrays, with leading axes added so that strict rank promotion lets them broadcast."""
    rank = max(x.ndim for x in arrays)
    return [jnp.expand_dims(x, range(rank - x.ndim)) if x.ndim else x for x in arrays]


def padded(tree: T, rank: int) -> T:
    """Adds leading axes to each leaf, up to `rank`. `vmap` then lines up the axis that it adds."""

    def pad(x: Any) -> Any:
        return jnp.expand_dims(x, range(rank - jnp.ndim(x))) if jnp.ndim(x) < rank else x

    return jax.tree.map(pad, tree)


def partitioned_by_xla(function: Callable[..., T], like: Callable[..., Any], *args: Any) -> T:
    """`function(*args)`, with Explicit mesh axes treated as Auto ones inside it.

    Selects, gathers and loops then need no shardings spelled out. `like(*args)` is only traced,
    and gives arrays that are split as the results should be, along their leading axes.
    """
    split = [s for x in jax.tree.leaves(args) if (s := explicit_sharding(x)) is not None]
    if not split:
        return function(*args)
    mesh: Any = split[0].mesh
    shardings = jax.tree.map(
        lambda x: NamedSharding(mesh, jax.typeof(x).sharding.spec), like(*args)
    )
    with jax.sharding.use_abstract_mesh(mesh):
        automatic: Any = jax.sharding.auto_axes(
            function, axes=mesh.explicit_axes, out_sharding=shardings
        )
        return automatic(*args)
