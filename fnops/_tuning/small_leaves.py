"""Packing a tree's small leaves into one array, so that they share kernels and compiled code."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.config import IMPLEMENTATION
from fnops._sharding.varying import varying_axes
from fnops._tuning.hints import split_for_fusion

MAX_SIZE = 4096
MIN_COUNT = 4  # Fewer leaves than this are not worth the copies.
_MAX_OPERANDS = 64  # The time to compile one concatenation grows faster than its operands.


def is_packable(x: Array) -> bool:
    """Whether `x` is small, and known to be whole on each device."""
    kind = jax.typeof(x)
    is_small = isinstance(kind.size, int) and 0 < kind.size <= MAX_SIZE
    is_whole = not (kind.sharding.mesh.auto_axes or any(kind.sharding.spec) or varying_axes(x))
    return is_small and is_whole and IMPLEMENTATION.value != "reference"


def joined(leaves: Sequence[Array]) -> Array:
    """A vector of all the entries."""
    parts = list(map(_flat, leaves))
    while len(parts) > _MAX_OPERANDS:
        blocks = (parts[i : i + _MAX_OPERANDS] for i in range(0, len(parts), _MAX_OPERANDS))
        parts = [lax.optimization_barrier(lax.concatenate(block, 0)) for block in blocks]
    return lax.concatenate(parts, 0)


def as_rows(leaves: Sequence[Array]) -> Array:
    """A matrix with each leaf's entries in one row, and zeros after those of a shorter leaf."""
    width = max(x.size for x in leaves)
    zeros = {size: jnp.zeros(width - size, leaves[0].dtype) for size in {x.size for x in leaves}}
    pieces = [piece for x in leaves for piece in (x, zeros[x.size]) if piece.size]
    return joined(pieces).reshape(len(leaves), width)


def from_rows(rows: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """The inverse of `as_rows`."""
    flat = rows.ravel()
    sizes = [size for n in map(math.prod, shapes) for size in (n, len(flat) // len(shapes) - n)]
    parts = iter(split_for_fusion(flat, [size for size in sizes if size]))
    leaves = [size and next(parts) for size in sizes][::2]
    return [lax.reshape(x, shape) for x, shape in zip(leaves, shapes, strict=True)]


def _flat(x: Array) -> Array:
    return lax.reshape(x, (x.size,))
