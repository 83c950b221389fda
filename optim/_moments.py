"""Arithmetic for the moving averages of gradients."""

import math

import jax.numpy as jnp
from jax import Array, lax

from optim._hyperparameters import Scalar


def bias_correction_factor(decay: Scalar, count: Array) -> Array:
    """`1 / (1 - decay**count)`, without the cancellation at a decay near 1."""
    log_decay = jnp.log1p(decay - 1)
    return -1 / jnp.expm1(count.astype(log_decay.dtype) * log_decay)


def clip_for_squaring(g: Array) -> Array:
    """Clips `g` so that its square is finite: to 1.3e19 in float32. An infinity becomes NaN.

    An average of squares that overflowed once would stay infinite, and freeze its weight.
    """
    if jnp.iscomplexobj(g):
        return lax.complex(clip_for_squaring(g.real), clip_for_squaring(g.imag))
    bound = 0.7 * math.sqrt(jnp.finfo(g.dtype).max)
    return jnp.clip(g, -bound, bound) + 0 * g


def one_if_zero(denominator: Array) -> Array:
    """Avoids `0 / 0` where `eps` is 0 and a weight has had no gradient."""
    return jnp.where(denominator == 0, 1, denominator)
