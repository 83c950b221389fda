"""Rescaling that keeps sums of powers from overflowing or underflowing."""

import jax.numpy as jnp
from jax import Array, lax

from fnops.numerics._squares import abs_square


def as_divisor(peak: Array) -> Array:
    """A constant near a largest magnitude, safe to divide by: 1 if that is 0 or not finite.

    XLA may multiply by the reciprocal, so that too must be a normal number.
    """
    peak, tiny = lax.stop_gradient(peak), jnp.finfo(peak.dtype).tiny
    return jnp.where((peak > 0) & (peak < jnp.inf), jnp.clip(peak, tiny, 1 / tiny), 1)


def unit(x: Array, axes: tuple[int, ...]) -> Array:
    """`x` over its Euclidean norm along `axes`, at any magnitude. 0 stays 0, with gradient 0."""
    x = x / as_divisor(jnp.max(jnp.abs(lax.stop_gradient(x)), axes, keepdims=True, initial=0))
    total = jnp.sum(abs_square(x), axes, keepdims=True)
    return x * jnp.where(total == 0, 0, lax.rsqrt(jnp.where(total == 0, 1, total)))
