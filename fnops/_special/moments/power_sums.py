"""The sums of `x - pivot` and of its square, which moments are made of."""

import functools

import jax.numpy as jnp
from jax import Array

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.autodiff.remat import remat
from fnops._core.dtypes import widen
from fnops._core.values import masked
from fnops._special.moments._cpu import choose_folding, folded_sums
from fnops._tuning.choice import tuned
from fnops._tuning.hints import prevent_cse


def plain_sums(
    x: Array, pivot: Array, where: Array | None, axes: tuple[int, ...]
) -> tuple[Array, Array]:
    """Both sums over `axes`, which stay with size 1. `pivot` is a constant."""
    first, second = (masked(where, widen(x) - prevent_cse(pivot, use)) for use in ("sum", "square"))
    return jnp.sum(first, axes, keepdims=True), jnp.sum(second * second, axes, keepdims=True)


@functools.partial(custom_jvp, nondiff_argnums=(3,))
def _tuned_sums(
    x: Array, pivot: Array, where: Array | None, axes: tuple[int, ...]
) -> tuple[Array, Array]:
    """`plain_sums`, with a backward pass that keeps `x` and no other array of its size."""
    if (folding := choose_folding(x, axes)) is None:
        return plain_sums(x, pivot, where, axes)
    cpu = functools.partial(folded_sums, folding=folding)
    return tuned(plain_sums, cpu=cpu)(x, pivot, where, axes)


@_tuned_sums.defjvp
def _tuned_sums_jvp(axes: tuple[int, ...], primals: tuple, tangents: tuple) -> tuple:
    x, pivot, where = primals

    @remat
    def tangent(x: Array, pivot: Array, where: Array | None, dx: Array) -> tuple[Array, Array]:
        shifted, dx = masked(where, widen(x) - pivot), masked(where, widen(dx))
        return jnp.sum(dx, axes, keepdims=True), 2 * jnp.sum(shifted * dx, axes, keepdims=True)

    return _tuned_sums(x, pivot, where, axes), tangent(x, pivot, where, tangents[0])


power_sums = tuned(plain_sums, cpu=_tuned_sums, gpu=_tuned_sums)
