"""Shapes that may be symbolic, and changes to them that keep an explicit sharding."""

from collections.abc import Sequence

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import NamedSharding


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
