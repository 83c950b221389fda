"""Reshapes that keep an array's sharding, and move no data between devices."""

import math
from collections.abc import Sequence

import jax
from jax import Array, lax

from fnops._sharding.explicit import explicit_sharding


def split_axes(x: Array, parts: Sequence[Sequence[int]]) -> Array:
    """Reshapes each axis into its `parts`, the first of which takes over its sharding."""
    shape = [size for sizes in parts for size in sizes]
    if (sharding := explicit_sharding(x)) is None:
        return x.reshape(shape)
    pairs = zip(sharding.spec, parts, strict=True)
    spec = [entry if i == 0 else None for entry, sizes in pairs for i in range(len(sizes))]
    return lax.reshape(x, shape, out_sharding=sharding.update(spec=jax.P(*spec)))


def merge_axes(x: Array, axis: int) -> Array:
    """Reshapes `axis` and the next one into one, which takes over the sharding of the first."""
    if (sharding := explicit_sharding(x)) is None:
        return lax.collapse(x, axis, axis + 2)
    shape = (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])
    spec = jax.P(*(entry for i, entry in enumerate(sharding.spec) if i != axis + 1))
    return lax.reshape(x, shape, out_sharding=sharding.update(spec=spec))


def split_by_shard(x: Array, axis: int, shards: int) -> Array:
    """Reshapes `axis` into `shards` runs. A slice of every run then needs no communication."""
    return split_axes(
        x, [(shards, n // shards) if i == axis else (n,) for i, n in enumerate(x.shape)]
    )


def num_shards_along(x: Array, axis: int, most: int) -> int:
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
