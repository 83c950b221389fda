"""A faster logarithm for the CPU. logs.py says when to use it."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._special.exact import to_bits
from fnops._special.logs import is_zero
from fnops._special.series import polynomial
from fnops._tuning.choice import tuned

# These interpolate (log1p(t) - t) / t**2 at 8 Chebyshev points from 2**-0.5 - 1 to 2**0.5 - 1.
_COEFFICIENTS = (
    -0.49999997,
    0.33333671,
    -0.25001148,
    0.1997205,
    -0.16588489,
    0.14834787,
    -0.14159647,
    0.08787266,
)
_SQRT_HALF_BITS = int(np.float32(0.5**0.5).view(np.int32))


def quick_log(x: Array) -> Array:
    """`log(x)` for `x` that is not negative, within 2 units in the last place.

    On the CPU it takes fewer instructions than XLA's. It has no derivatives.
    """
    if x.dtype != jnp.float32 or x.size == 1:
        return jnp.log(x)
    return tuned(lambda x: jnp.log(x), cpu=_from_bits)(x)


def _from_bits(x: Array) -> Array:
    """Writes `x` as `2**exponent * (1 + t)`, and takes a polynomial for `log1p(t)`."""
    bits = to_bits(x)
    exponent = (bits - _SQRT_HALF_BITS) >> 23
    t = lax.bitcast_convert_type(bits - (exponent << 23), x.dtype) - 1
    value = exponent.astype(x.dtype) * math.log(2) + (t * t * polynomial(t, _COEFFICIENTS) + t)
    return jnp.where(is_zero(x), -jnp.inf, jnp.where(x < jnp.inf, value, x))
