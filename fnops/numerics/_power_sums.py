"""The sums of `x - pivot` and of its square, which moments are made of."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.compiler import recomputed, unshared
from fnops._core.dtypes import widen
from fnops._core.rules import custom_jvp
from fnops._core.values import masked

MIN_FOLDED_SIZE = 2**16  # A smaller array stays in cache, and a second pass costs little.
FOLDS = range(4, 17)


def sliceable_axis(x: Array, axes: tuple[int, ...]) -> int | None:
    """One of `axes` that is cheap to slice. Never the first, which is usually the sharded one."""
    spec = jax.typeof(x).sharding.spec
    whole = (axis for axis in axes[1:] if axis >= len(spec) or spec[axis] is None)
    return next((axis for axis in whole if isinstance(x.shape[axis], int)), None)


@functools.partial(custom_jvp, nondiff_argnums=(3,))
def power_sums(
    x: Array, pivot: Array, where: Array | None, axes: tuple[int, ...]
) -> tuple[Array, Array]:
    """Both sums over `axes`, which stay with size 1. `pivot` counts as a constant."""
    axis = sliceable_axis(x, axes)
    folds = [] if axis is None else [n for n in FOLDS if x.shape[axis] % n == 0]
    is_small = isinstance(x.size, int) and x.size < MIN_FOLDED_SIZE
    if axis is None or not folds or is_small:
        return plain_sums(x, pivot, where, axes)
    return lax.platform_dependent(
        x,
        cpu=lambda x: folded_sums(x, pivot, where, axes, axis, max(folds)),
        default=lambda x: plain_sums(x, pivot, where, axes),
    )


@power_sums.defjvp
def _power_sums_jvp(axes: tuple[int, ...], primals: tuple, tangents: tuple) -> tuple:
    x, pivot, where = primals

    @recomputed
    def tangent(x: Array, pivot: Array, where: Array | None, dx: Array) -> tuple[Array, Array]:
        centred, dx = masked(where, widen(x) - pivot), masked(where, widen(dx))
        return jnp.sum(dx, axes, keepdims=True), 2 * jnp.sum(centred * dx, axes, keepdims=True)

    return power_sums(x, pivot, where, axes), tangent(x, pivot, where, tangents[0])


def plain_sums(
    x: Array, pivot: Array, where: Array | None, axes: tuple[int, ...]
) -> tuple[Array, Array]:
    first, second = (masked(where, widen(x) - unshared(pivot, use)) for use in ("sum", "square"))
    return jnp.sum(first, axes, keepdims=True), jnp.sum(second * second, axes, keepdims=True)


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
