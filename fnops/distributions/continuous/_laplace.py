"""The Laplace distribution."""

import math
from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._special.exponentials import exp_remainder
from fnops._special.logs import log_quotient, unit_deviance
from fnops._special.quick_log import quick_log
from fnops._special.quotients import safe_log, safe_reciprocal
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import uniform
from fnops.distributions.continuous._location_scale import LightTailed


@op()
def laplace_log_prob(x: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> Array:
    """`-|x - loc| / scale - log(2 * scale)`. At `loc`, its derivative in `x` is 0.

    Examples:
        >>> value = fnops.distributions.laplace_log_prob(1.0, 0.0, 1.0)
        >>> print(f"{value:.4f}")
        -1.6931
    """
    return Laplace._evaluate(x, loc=loc, scale=scale)


class Laplace(LightTailed):
    """The two-sided exponential distribution around `loc`.

    Examples:
        >>> print(fnops.distributions.Laplace(0.0, 2.0).variance())
        8.0
    """

    def __init__(self, loc: ArrayLike, scale: ArrayLike) -> None:
        self._keep(loc=loc, scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return laplace_log_prob(x, self.loc, self.scale)

    def _log_density(self, x: Array) -> Array:
        return -jnp.abs(x - self.loc) / self.scale - (quick_log(self.scale) + math.log(2))

    def _partials(self, x: Array) -> Partials:
        z = self._standard(x)
        return self._slopes_from(z, jnp.sign(z))

    def _sample(self, key: Array, shape: Shape) -> Array:
        level = uniform(key, shape, self._dtype)
        size = -jnp.log(2 * level.nearer)
        return self.loc + self.scale * jnp.where(level.is_low, size, -size)

    def _variance(self) -> Array:
        return 2 * self.scale * self.scale

    def _entropy(self) -> Array:
        return safe_log(self.scale) + (1 + math.log(2))

    def _cdf(self, x: Array) -> Array:
        z = self._standard(x)
        tail = jnp.exp(jnp.where(z < 0, z, -z)) / 2
        return jnp.where(z < 0, tail, 1 - tail)

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        ours, theirs = self._standard(x), other._standard(y)
        one_side, sign = jnp.sign(ours) == jnp.sign(theirs), jnp.sign(ours)
        shift, stretch = self._standard_gaps(x, other, y)
        return [
            jnp.where(one_side, -sign * shift, -jnp.abs(ours)),
            jnp.where(one_side, -sign * stretch, jnp.abs(theirs)),
            log_quotient(other.scale, self.scale),
        ]

    def _kl(self, other: Self) -> Array:
        z = self._standard(other.loc)
        shifted = exp_remainder(jnp.where(z < 0, z, -z)) * self.scale * safe_reciprocal(other.scale)
        return unit_deviance(self.scale, other.scale) + shifted
