"""Both power sums in one pass over the data. XLA on a CPU would read it once for each sum."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.dtypes import widen
from fnops._core.values import masked

_MIN_FOLDED_SIZE = 2**16  # A smaller array stays in cache, so a second pass costs little.
_SLICE_COUNTS = range(4, 17)


class Folding(NamedTuple):
    """An axis that is cut into `num_slices` interleaved slices, which are added together."""

    axis: int
    num_slices: int


def choose_folding(x: Array, axes: tuple[int, ...]) -> Folding | None:
    """None if `x` is small, or if the axis to slice cannot be cut evenly."""
    axis = sliceable_axis(x, axes)
    if axis is None or (isinstance(x.size, int) and x.size < _MIN_FOLDED_SIZE):
        return None
    divisors = [n for n in _SLICE_COUNTS if x.shape[axis] % n == 0]
    return Folding(axis, max(divisors)) if divisors else None


def sliceable_axis(x: Array, axes: tuple[int, ...]) -> int | None:
    """One of `axes` that is cheap to slice. It is never the first, which is usually sharded."""
    spec = jax.typeof(x).sharding.spec
    unsharded = (axis for axis in axes[1:] if axis >= len(spec) or spec[axis] is None)
    return next((axis for axis in unsharded if isinstance(x.shape[axis], int)), None)


def folded_sums(
    x: Array, pivot: Array, where: Array | None, axes: tuple[int, ...], *, folding: Folding
) -> tuple[Array, Array]:
    """The results of `plain_sums`.

    One loop adds the slices together, and writes both kinds of partial sum side by side. Only that
    small array is left to reduce.
    """
    axis, num_slices = folding

    def nth_slice(a: Array, n: int) -> Array:
        return a if a.shape[axis] == 1 else lax.slice_in_dim(a, n, None, num_slices, axis)

    masks = [None if where is None else nth_slice(where, n) for n in range(num_slices)]
    slices = [masked(mask, widen(nth_slice(x, n)) - pivot) for n, mask in enumerate(masks)]
    first = jnp.expand_dims(functools.reduce(lax.add, slices), axis)
    second = jnp.expand_dims(functools.reduce(lax.add, [s * s for s in slices]), axis)

    # A new axis of size 2 holds both kinds.
    kind = lax.broadcasted_iota(jnp.int32, [2 if a == axis else 1 for a in range(x.ndim + 1)], axis)
    stacked = jnp.where(kind == 0, first, second)
    sums = jnp.sum(stacked, [a + (a >= axis) for a in axes], keepdims=True)
    return lax.index_in_dim(sums, 0, axis, False), lax.index_in_dim(sums, 1, axis, False)
