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
    """Reshapes `axis` into (shard, entry). Slicing the entries then needs no communication."""
    return split_axes(
        x, [(shards, n // shards) if i == axis else (n,) for i, n in enumerate(x.shape)]
    )


def num_shards_along(x: Array, axis: int, limit: int) -> int:
    """Returns how many equal parts to cut `axis` into, so that no part spans two devices.

    On an Auto mesh, the type does not say which mesh axes shard `axis`. The result is then the
    largest common divisor of its length and the number of devices that is at most `limit`. The
    limit is raised to the size of the first mesh axis, if that is larger.
    """
    sharding, length = jax.typeof(x).sharding, x.shape[axis]
    if (names := sharding.spec[axis]) is not None:
        return math.prod(sharding.mesh.shape[name] for name in jax.tree.leaves(names))
    auto_sizes = [n for name in sharding.mesh.auto_axes if (n := sharding.mesh.shape[name]) > 1]
    if not auto_sizes or not isinstance(length, int):
        return 1
    gcd, limit = math.gcd(length, math.prod(auto_sizes)), max(limit, auto_sizes[0])
    return max(n for n in range(1, min(gcd, limit) + 1) if gcd % n == 0)
