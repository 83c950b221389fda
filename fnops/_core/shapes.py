"""Shapes that may be symbolic, and changes to them that keep an explicit sharding."""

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


def sharded_like(x: Array, other: Array) -> Array:
    """`x`, split as `other` is along the axes in which they agree. A select demands that."""
    if (sharding := explicit_sharding(other)) is None or np.ndim(x) != other.ndim:
        return x
    sizes = zip(sharding.spec, x.shape, other.shape, strict=True)
    spec = jax.P(*(entry if n == m else None for entry, n, m in sizes))
    return x if explicit_sharding(x) else jax.sharding.reshard(x, sharding.update(spec=spec))


def split_axes(x: Array, parts: Sequence[Sequence[int]]) -> Array:
    """Reshapes each axis into its `parts`, the first of which takes over its sharding."""
    shape = [size for sizes in parts for size in sizes]
    if (sharding := explicit_sharding(x)) is None:
        return x.reshape(shape)
    pairs = zip(sharding.spec, parts, strict=True)
    spec = [entry if i == 0 else None for entry, sizes in pairs for i in range(len(sizes))]
    return lax.reshape(x, shape, out_sharding=sharding.update(spec=jax.P(*spec)))


def whole_along(x: Array, axis: int) -> Array:
    """`x`, gathered along `axis` if that is explicitly sharded."""
    if (sharding := explicit_sharding(x)) is None:
        return x
    spec = [None if i == axis else entry for i, entry in enumerate(sharding.spec)]
    return jax.sharding.reshard(x, sharding.update(spec=jax.P(*spec)))


def unsplit(x: Array) -> Array:
    """`x`, gathered along every axis that is explicitly sharded."""
    sharding = explicit_sharding(x)
    return x if sharding is None else jax.sharding.reshard(x, sharding.update(spec=jax.P()))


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
