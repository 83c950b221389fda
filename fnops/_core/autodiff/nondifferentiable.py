"""Refusing a derivative that has no right value, but only when something asks for it."""

import functools

import jax.numpy as jnp
from jax import Array

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.autodiff.linear import linear_map


@functools.partial(custom_jvp, nondiff_argnums=(1,))
def nondifferentiable_zeros(x: Array, message: str) -> Array:
    """Returns zeros like `x`. Add them to a result whose derivative in `x` is unknown.

    A gradient then raises `message`. Forward mode gives NaN where the tangent of `x` is not zero.
    Nothing happens if the result only goes to `stop_gradient` or is returned as `aux`.
    """
    return jnp.zeros_like(x)


@nondifferentiable_zeros.defjvp
def _nondifferentiable_zeros_jvp(
    message: str, primals: tuple, tangents: tuple
) -> tuple[Array, Array]:
    def forward(dx: Array, _: Array) -> Array:
        return jnp.where(dx == 0, dx, jnp.nan)

    def backward(*_: Array) -> Array:
        raise ValueError(message)

    (x,), (dx,) = primals, tangents
    return nondifferentiable_zeros(x, message), linear_map(forward, backward, dx, x, x)
