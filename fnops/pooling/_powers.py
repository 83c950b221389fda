"""The sum of powers under `lp_pool`."""

import functools

import jax.numpy as jnp
from jax import Array

from fnops._core.values import masked
from fnops.pooling._tiles import total_over_shifts
from fnops.pooling._window import Window


def window_powers(x: Array, divisor: Array, p: Array, window: Window) -> Array:
    """Each window's sum of `(x / divisor)**p`. `divisor` is a constant near its largest entry."""
    return total_over_shifts(functools.partial(relative_power, p=p), x, divisor, window)


def relative_power(x: Array, divisor: Array, p: Array) -> Array:
    ratio = x / divisor
    kink = (jnp.where(p == 1, x, ratio) == 0) & (p < 2)  # Where a derivative is undefined.
    return masked(~kink, jnp.where(kink, 1, ratio) ** p)
