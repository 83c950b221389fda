"""The logs of the standard normal tails, and their inverse, far below where a tail underflows."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc, ndtri

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._special.log_space import LogTails
from fnops._special.series import by_precision

LOG_SQRT_2PI = math.log(2 * math.pi) / 2


def normal_tails(z: Array) -> LogTails:
    return LogTails.of_one(z < 0, log_normal_tail(jnp.where(z < 0, -z, z)))


def normal_quantile(tails: LogTails) -> Array:
    distance = normal_tail_start(tails.smaller)
    return jnp.where(tails.is_lower_half, -distance, distance)


def log_normal_tail(t: Array) -> Array:
    """The log of the mass above `t`, which must not be negative."""
    is_far = t > (threshold := by_precision(t, 4, 10))
    near = jnp.log(erfc(jnp.where(is_far, 0, t) * math.sqrt(0.5)) / 2)
    # The cap keeps the derivative finite, and its square is infinite still.
    far = jnp.minimum(jnp.where(is_far, t, threshold), by_precision(t, 1e20, 1e160))
    return jnp.where(is_far, -(far / 2) * far - (jnp.log(_hazard(far)) + LOG_SQRT_2PI), near)


@custom_jvp
def normal_tail_start(log_tail: Array) -> Array:
    """The inverse of `log_normal_tail`."""
    floor = by_precision(log_tail, -60, -600)
    far = jnp.minimum(log_tail, floor)
    t = math.sqrt(2) * jnp.sqrt(-far)
    for _ in range(by_precision(t, 3, 5)):  # Each step divides the error by `t**2`.
        t = math.sqrt(2) * jnp.sqrt(-far - (jnp.log(t + 1 / (t + 2 / (t + 3 / t))) + LOG_SQRT_2PI))
    return jnp.where(log_tail < floor, t, 0 - ndtri(jnp.exp(jnp.maximum(log_tail, floor))))


@normal_tail_start.defjvp
def _normal_tail_start_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    t = normal_tail_start(*primals)
    _, slope = jax.jvp(log_normal_tail, (t,), (jnp.ones_like(t),))
    return t, tangents[0] / slope


def _hazard(t: Array) -> Array:
    """The density at a large `t` over the mass above it, by Laplace's continued fraction."""
    value = t
    for k in range(by_precision(t, 10, 13), 0, -1):
        value = t + k / value
    return value
