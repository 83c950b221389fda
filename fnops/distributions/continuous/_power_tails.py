"""What the Cauchy and Student's t share: `log(1 + u**2)`, where `u**2` may overflow."""

import jax.numpy as jnp
from jax import Array

from fnops._special.arithmetic import safe_reciprocal
from fnops._special.logs import log_and_deviance
from fnops.distributions._cpu import divide

_HUGE = 1e9  # From this `u` on, `1 + u**2` equals `u**2` in every dtype.


def log1p_square(offset: Array, width: Array) -> Array:
    """`log(1 + u**2)` for `u = offset / width`. It must not be differentiated."""
    u = divide(offset, width)
    is_huge, square = jnp.abs(u) > _HUGE, u * u
    numerator = jnp.where(is_huge, jnp.abs(offset), 1 + square)
    denominator = jnp.where(is_huge, width, 1)
    log, _ = log_and_deviance(numerator, denominator, jnp.ones((), u.dtype), square)
    return jnp.where(is_huge, 2 * log, log + 0 * u)  # `0 * u` propagates NaN.


def squared_sine_cosine(offset: Array, width: Array) -> tuple[Array, Array, Array]:
    """`sin**2`, `cos**2` and `sin * cos` of the angle whose tangent is `u = offset / width`.

    These are `u**2 / (1 + u**2)`, `1 / (1 + u**2)` and `u / (1 + u**2)`, without overflow.
    """
    is_steep = jnp.abs(offset) > width
    # `t` is `u` or `1 / u`, whichever is at most 1 in magnitude.
    t = jnp.where(is_steep, width, offset) * safe_reciprocal(jnp.where(is_steep, offset, width))
    larger = divide(1, 1 + t * t)
    smaller = t * t * larger
    return jnp.where(is_steep, larger, smaller), jnp.where(is_steep, smaller, larger), t * larger
