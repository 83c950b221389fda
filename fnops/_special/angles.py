"""Differences of angles."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._special.corrected import with_precise_value
from fnops._special.exact import no_reassociate, product_minus, two_sum

_TAU_ROUNDING = 2.4492935982947064e-16  # `2 pi - math.tau`


def angle_between(x: Array, origin: Array) -> Array:
    """`x - origin`, moved by whole turns into `[-pi, pi]` without rounding a turn."""
    difference, error = two_sum(x, -origin)
    turns = lax.stop_gradient(jnp.round(difference / math.tau))
    tau = np.asarray(math.tau, difference.dtype)
    tau_error = (math.tau - float(tau)) + _TAU_ROUNDING
    angle = no_reassociate(error - turns * tau_error) - product_minus(
        turns, jnp.asarray(tau), difference
    )
    # The quotient's rounding may leave the angle beyond half a turn, by at most a whole one.
    angle -= math.tau * lax.stop_gradient(jnp.round(angle / math.tau))
    limit = float(np.nextafter(tau / 2, 0, dtype=tau.dtype)) if tau_error < 0 else math.pi
    return with_precise_value(angle, jnp.clip(angle, -limit, limit), jnp.abs(angle) > limit)
