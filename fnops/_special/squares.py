"""The squares and square roots from which norms are made."""

import jax.numpy as jnp
from jax import Array


def abs_square(x: Array) -> Array:
    """`|x|**2`, which is real, and smooth at 0."""
    return x.real * x.real + x.imag * x.imag if jnp.iscomplexobj(x) else x * x


def scaled_square(x: Array, scale: Array | float) -> Array:
    """`|x * scale|**2`, where the square of either factor alone may be out of range."""
    # Without the `maximum`, XLA would square the factors separately if `scale` is a constant.
    size = jnp.maximum(jnp.abs(x) * scale, 0)
    return size * size


def safe_sqrt(x: Array) -> Array:
    """The square root, with all derivatives 0 at 0."""
    zero = x == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, x)))
