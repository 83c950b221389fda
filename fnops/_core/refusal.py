"""Derivatives that have no right value, refused only when something asks for them."""

import functools

import jax.numpy as jnp
from jax import Array

from fnops._core.linear import linear_map
from fnops._core.rules import custom_jvp


@functools.partial(custom_jvp, nondiff_argnums=(1,))
def refusing_zeros(x: Array, message: str) -> Array:
    """Zeros like `x`. Add them to a result whose derivative in `x` is unknown.

    A gradient then raises `message`, and forward mode gives NaN where `x` moves. Nothing happens if
    the result only goes to `stop_gradient` or is returned as `aux`.
    """
    return jnp.zeros_like(x)


@refusing_zeros.defjvp
def _refusing_zeros_jvp(message: str, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    def forward(dx: Array, _: Array) -> Array:
        return jnp.where(dx == 0, dx, jnp.nan)

    def backward(*_: Array) -> Array:
        raise ValueError(message)

    (x,), (dx,) = primals, tangents
    return refusing_zeros(x, message), linear_map(forward, backward, dx, x, x)
