"""Rescaling that keeps sums of powers from overflowing or underflowing."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._special.arithmetic import safe_reciprocal


def safe_divisor(peak: Array) -> Array:
    """`peak` as a constant that is safe to divide by. It is 1 if `peak` is 0 or not finite.

    XLA may multiply by the reciprocal, so that too must be a normal number.
    """
    peak, tiny = lax.stop_gradient(peak), jnp.finfo(peak.dtype).tiny
    return jnp.where((peak > 0) & (peak < jnp.inf), jnp.clip(peak, tiny, 1 / tiny), 1)


def pow2_scale(peak: Array) -> Array:
    """A constant power of two that takes `peak` to between 1 and 4, without any rounding."""
    return 1 / floor_pow2(peak)


def floor_pow2(peak: Array) -> Array:
    """The constant power of two that `pow2_scale` divides by."""
    bits = np.dtype(f"uint{peak.dtype.itemsize * 8}")
    exponent = lax.bitcast_convert_type(safe_divisor(peak), bits)
    exponent &= np.array(np.inf, peak.dtype).view(bits)
    return lax.bitcast_convert_type(exponent, peak.dtype)


def pow2_reciprocal(power: Array) -> Array:
    """`1 / power` for a constant power of two. On a CPU, a division would get its own kernel."""
    bits = np.dtype(f"uint{power.dtype.itemsize * 8}")
    twice_one = 2 * np.ones((), power.dtype).view(bits)
    exponent = twice_one.astype(bits) - lax.bitcast_convert_type(lax.stop_gradient(power), bits)
    return lax.bitcast_convert_type(exponent, power.dtype)


def phase(x: Array) -> Array:
    """`x / |x|`, and 0 at 0: the sign of a real number."""
    return x * safe_reciprocal(jnp.abs(x)).astype(x.dtype) if jnp.iscomplexobj(x) else jnp.sign(x)


def safe_abs(x: Array) -> Array:
    """`|x|` for a real `x`. At 0 its gradient is 0, where that of `jnp.abs` is 1."""
    return x * jnp.sign(x)
