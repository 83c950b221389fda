"""The two power sums in one pass."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.dtypes import widen
from fnops._core.values import masked

MIN_FOLDED_SIZE = 2**16  # A smaller array stays in cache, and a second pass costs little.
FOLDS = range(4, 17)


def folded_sums(
    x: Array, pivot: Array, where: Array | None, axes: tuple[int, ...], axis: int, folds: int
) -> tuple[Array, Array]:
    """Reads `x` once, where the CPU would otherwise read it once per sum.

    One loop adds `folds` slices of `axis` onto each other, and writes both kinds of partial sum
    side by side. Only that small array is left to reduce.
    """

    def fold(a: Array, i: int) -> Array:
        return a if a.shape[axis] == 1 else lax.slice_in_dim(a, i, None, folds, axis)

    masks = [None if where is None else fold(where, i) for i in range(folds)]
    slices = [masked(mask, widen(fold(x, i)) - pivot) for i, mask in enumerate(masks)]
    first = jnp.expand_dims(functools.reduce(lax.add, slices), axis)
    second = jnp.expand_dims(functools.reduce(lax.add, [s * s for s in slices]), axis)
    side = lax.broadcasted_iota(jnp.int32, [2 if a == axis else 1 for a in range(x.ndim + 1)], axis)
    sums = jnp.sum(
        jnp.where(side == 0, first, second), [a + (a >= axis) for a in axes], keepdims=True
    )
    return lax.index_in_dim(sums, 0, axis, False), lax.index_in_dim(sums, 1, axis, False)
