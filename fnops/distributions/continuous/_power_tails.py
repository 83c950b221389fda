"""What the Cauchy and Student's t share: `log(1 + u**2)`, where `u**2` may overflow."""

import jax.numpy as jnp
from jax import Array

from fnops._special.logs import log_and_deviance
from fnops._special.quotients import safe_reciprocal
from fnops._tuning.hints import keep_fused

_FAR = 1e9  # From here on, 1 + u**2 is u**2 in any dtype.


def log1p_square(offset: Array, width: Array) -> Array:
    """`log(1 + (offset / width)**2)`, without derivatives."""
    u = keep_fused(offset / width)
    far, square = jnp.abs(u) > _FAR, u * u
    top, bottom = jnp.where(far, jnp.abs(offset), 1 + square), jnp.where(far, width, 1)
    log, _ = log_and_deviance(top, bottom, jnp.ones((), u.dtype), square)
    return jnp.where(far, 2 * log, log + 0 * u)


def shares(offset: Array, width: Array) -> tuple[Array, Array, Array]:
    """`u**2 / (1 + u**2)`, `1 / (1 + u**2)` and `u / (1 + u**2)`, for `u = offset / width`."""
    far = jnp.abs(offset) > width
    small = jnp.where(far, width, offset) * safe_reciprocal(jnp.where(far, offset, width))
    major = keep_fused(1 / (1 + small * small))
    minor = small * small * major
    return jnp.where(far, major, minor), jnp.where(far, minor, major), small * major
