"""The sums of `x - pivot` and of its square, which moments are made of."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.autodiff.remat import remat
from fnops._core.dtypes import widen
from fnops._core.values import masked
from fnops._special.moments._cpu import FOLDS, MIN_FOLDED_SIZE, folded_sums
from fnops._tuning.choice import tuned
from fnops._tuning.hints import prevent_cse


def plain_sums(
    x: Array, pivot: Array, where: Array | None, axes: tuple[int, ...]
) -> tuple[Array, Array]:
    """Both sums over `axes`, which stay with size 1. `pivot` is a constant."""
    first, second = (masked(where, widen(x) - prevent_cse(pivot, use)) for use in ("sum", "square"))
    return jnp.sum(first, axes, keepdims=True), jnp.sum(second * second, axes, keepdims=True)


def sliceable_axis(x: Array, axes: tuple[int, ...]) -> int | None:
    """One of `axes` that is cheap to slice. Never the first, which is usually the sharded one."""
    spec = jax.typeof(x).sharding.spec
    whole = (axis for axis in axes[1:] if axis >= len(spec) or spec[axis] is None)
    return next((axis for axis in whole if isinstance(x.shape[axis], int)), None)


@functools.partial(custom_jvp, nondiff_argnums=(3,))
def _lean_sums(
    x: Array, pivot: Array, where: Array | None, axes: tuple[int, ...]
) -> tuple[Array, Array]:
    """`plain_sums`, with a backward pass that keeps no array of the size of `x` but `x` itself."""
    axis = sliceable_axis(x, axes)
    folds = [] if axis is None else [n for n in FOLDS if x.shape[axis] % n == 0]
    is_small = isinstance(x.size, int) and x.size < MIN_FOLDED_SIZE
    if axis is None or not folds or is_small:
        return plain_sums(x, pivot, where, axes)
    cpu = functools.partial(folded_sums, axis=axis, folds=max(folds))
    return tuned(plain_sums, cpu=cpu)(x, pivot, where, axes)


@_lean_sums.defjvp
def _lean_sums_jvp(axes: tuple[int, ...], primals: tuple, tangents: tuple) -> tuple:
    x, pivot, where = primals

    @remat
    def tangent(x: Array, pivot: Array, where: Array | None, dx: Array) -> tuple[Array, Array]:
        centred, dx = masked(where, widen(x) - pivot), masked(where, widen(dx))
        return jnp.sum(dx, axes, keepdims=True), 2 * jnp.sum(centred * dx, axes, keepdims=True)

    return _lean_sums(x, pivot, where, axes), tangent(x, pivot, where, tangents[0])


power_sums = tuned(plain_sums, cpu=_lean_sums, gpu=_lean_sums)
