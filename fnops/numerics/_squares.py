"""Squares and square roots that norms are made of."""

import jax.numpy as jnp
from jax import Array


def abs_square(x: Array) -> Array:
    """`|x|**2`, which is real, and smooth at 0."""
    return x.real * x.real + x.imag * x.imag if jnp.iscomplexobj(x) else x * x


def safe_sqrt(x: Array) -> Array:
    """The square root, with all derivatives 0 at 0."""
    zero = x == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, x)))
