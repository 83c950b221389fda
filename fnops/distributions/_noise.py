"""Standard random numbers whose tails reach far below float32's spacing.

`jax.random.uniform` has 23 random bits in float32, so nothing made from it is rarer than 1e-7.
These have 44, of which the leading ones are the same.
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
_FAR = 2.0**-10  # Beyond this share of a half-normal's mass, `erf_inv` has too few digits to go by.


class Level(NamedTuple):
    """A uniform draw and 1 minus it. Neither is 0, and each keeps its digits when it is small."""

    below: Array
    above: Array

    @property
    def is_low(self) -> Array:
        return self.below < self.above

    @property
    def nearer(self) -> Array:
        """The distance to the nearer end."""
        return jnp.minimum(self.below, self.above)

    def mirrored(self) -> "Level":
        return Level(self.above, self.below)

    def log(self) -> Array:
        return log_quotient(self.below, jnp.ones_like(self.below), -self.above)


def uniform(key: Array, shape: Shape, dtype: DTypeLike) -> Level:
    if jnp.finfo(dtype).bits > 32:
        level = jax.random.uniform(key, shape, dtype) + jnp.finfo(dtype).eps / 2
        return Level(level, 1 - level)

    def fraction(high: Array, low: Array) -> Array:
        rest = ((low >> 32 - _EXTRA_BITS).astype(dtype) + 0.5) * 2.0**-_EXTRA_BITS
        return (high.astype(dtype) + rest) * 2.0**-32

    high, low = _two_words(key, shape)
    return Level(fraction(high, low), fraction(~high, ~low))


def normal(key: Array, shape: Shape, dtype: DTypeLike) -> Array:
    level = uniform(key, shape, dtype)
    size = half_normal_quantile(Level(jnp.abs(level.below - level.above), 2 * level.nearer))
    return jnp.where(level.is_low, -size, size)


def gumbel(key: Array, shape: Shape, dtype: DTypeLike) -> Array:
    return -jnp.log(-uniform(key, shape, dtype).log())


def half_normal_quantile(level: Level) -> Array:
    if jnp.finfo(level.below.dtype).bits > 32:
        return math.sqrt(2) * lax.erf_inv(level.below)
    is_far = level.above < _FAR
    centre, coefficients = _far_quantiles()
    far = polynomial(jnp.sqrt(-jnp.log(level.above)) - centre, coefficients)
    return jnp.where(is_far, far, math.sqrt(2) * lax.erf_inv(jnp.where(is_far, 0, level.below)))


@functools.cache
def _far_quantiles() -> tuple[float, list[float]]:
    """The half-normal quantile as a polynomial around a centre, in `sqrt(-log(above))`."""
    ends = np.sqrt(-np.log([_FAR, 2.0 ** -(33 + _EXTRA_BITS)]))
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
