"""Shape changes that keep an explicit sharding."""

from collections.abc import Sequence

import jax
import numpy as np
from jax import Array, lax


def split_axes(x: Array, parts: Sequence[Sequence[int]]) -> Array:
    """Reshapes each axis into its `parts`, the first of which takes over its sharding."""
    sharding = jax.typeof(x).sharding
    shape = [size for sizes in parts for size in sizes]
    if all(entry is None for entry in sharding.spec):
        return x.reshape(shape)
    pairs = zip(sharding.spec, parts, strict=True)
    spec = [entry if i == 0 else None for entry, sizes in pairs for i in range(len(sizes))]
    return lax.reshape(x, shape, out_sharding=sharding.update(spec=jax.P(*spec)))


def take_static(x: Array, positions: np.ndarray, axis: int) -> Array:
    """The entries at known `positions` along an axis."""
    sharding = jax.typeof(x).sharding
    is_sharded = any(entry is not None for entry in sharding.spec)
    entries = x.at[(slice(None),) * axis + (positions,)]
    return entries.get(mode="promise_in_bounds", out_sharding=sharding if is_sharded else None)
