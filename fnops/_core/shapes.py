"""Shape changes that keep an explicit sharding."""

from collections.abc import Sequence

import jax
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
