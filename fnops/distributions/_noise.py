"""Standard random numbers whose tails reach far below float32's spacing.

`jax.random.uniform` has 23 random bits in float32, so nothing made from it is rarer than 1e-7.
These draws have 44 bits. Their leading bits are those of `jax.random.uniform`.
"""

import functools
import math
import statistics
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from fnops._special.logs import log_quotient
from fnops._special.series import polynomial
from fnops.distributions._distribution import Shape

_EXTRA_BITS = 12
_FAR_TAIL = 2.0**-10  # `erf_inv` loses too many digits where the tail's mass is below this.


class UniformDraw(NamedTuple):
    """A uniform draw and 1 minus it. Neither is 0, and each is precise when it is small."""

    value: Array
    complement: Array

    @property
    def is_lower_half(self) -> Array:
        return self.value < self.complement

    @property
    def tail(self) -> Array:
        """The smaller of the two, which is the distance to the nearer end."""
        return jnp.minimum(self.value, self.complement)

    def flipped(self) -> "UniformDraw":
        return UniformDraw(self.complement, self.value)

    def log(self) -> Array:
        return log_quotient(self.value, jnp.ones_like(self.value), -self.complement)


def uniform(key: Array, shape: Shape, dtype: DTypeLike) -> UniformDraw:
    if jnp.finfo(dtype).bits > 32:
        u = jax.random.uniform(key, shape, dtype) + jnp.finfo(dtype).eps / 2
        return UniformDraw(u, 1 - u)

    def to_float(high: Array, low: Array) -> Array:
        rest = ((low >> 32 - _EXTRA_BITS).astype(dtype) + 0.5) * 2.0**-_EXTRA_BITS
        return (high.astype(dtype) + rest) * 2.0**-32

    high, low = _two_words(key, shape)
    return UniformDraw(to_float(high, low), to_float(~high, ~low))


def normal(key: Array, shape: Shape, dtype: DTypeLike) -> Array:
    u = uniform(key, shape, dtype)
    magnitude = half_normal_quantile(UniformDraw(jnp.abs(u.value - u.complement), 2 * u.tail))
    return jnp.where(u.is_lower_half, -magnitude, magnitude)


def gumbel(key: Array, shape: Shape, dtype: DTypeLike) -> Array:
    return -jnp.log(-uniform(key, shape, dtype).log())


def half_normal_quantile(u: UniformDraw) -> Array:
    """The quantile of the standard half-normal distribution, which is precise in its far tail."""
    if jnp.finfo(u.value.dtype).bits > 32:
        return math.sqrt(2) * lax.erf_inv(u.value)
    is_far = u.complement < _FAR_TAIL
    centre, coefficients = _far_tail_polynomial()
    far = polynomial(jnp.sqrt(-jnp.log(u.complement)) - centre, coefficients)
    return jnp.where(is_far, far, math.sqrt(2) * lax.erf_inv(jnp.where(is_far, 0, u.value)))


@functools.cache
def _far_tail_polynomial() -> tuple[float, list[float]]:
    """A centre `c`, and the half-normal quantile as a polynomial in `sqrt(-log(1 - u)) - c`."""
    ends = np.sqrt(-np.log([_FAR_TAIL, 2.0 ** -(33 + _EXTRA_BITS)]))
    roots = np.linspace(ends[0], ends[1], 100)
    quantiles = [-statistics.NormalDist().inv_cdf(math.exp(-root * root) / 2) for root in roots]
    coefficients = np.polynomial.polynomial.polyfit(roots - ends.mean(), quantiles, 7)
    return float(ends.mean()), coefficients.tolist()


def _two_words(key: Array, shape: Shape) -> tuple[Array, Array]:
    """Two arrays of 32 random bits."""
    if jax.random.key_impl(key) != "threefry2x32":
        high, low = jax.random.bits(key, (2, *shape), jnp.uint32)
        return high, low
    # Threefry makes two words at a time. `bits` keeps only their xor, and `split` keeps both.
    first, second = jnp.unstack(jax.random.key_data(jax.random.split(key, shape)), axis=-1)
    return first ^ second, second
