"""The Laplace distribution."""

import math
from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.exponentials import exp_remainder
from fnops._special.log_space import LOG_HALF, LogTails
from fnops._special.logs import log_quotient, safe_log, unit_deviance
from fnops._special.quick_log import quick_log
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import uniform
from fnops.distributions.continuous._location_scale import LightTailed


class Laplace(LightTailed):
    """The two-sided exponential distribution around `loc`.

    Examples:
        >>> print(fnops.distributions.Laplace(0.0, 2.0).variance())
        8.0
    """

    def __init__(self, loc: ArrayLike, scale: ArrayLike) -> None:
        self._set_parameters(loc=loc, scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return laplace_log_prob(x, self.loc, self.scale)

    def _log_density(self, x: Array) -> Array:
        return -jnp.abs(x - self.loc) / self.scale - (quick_log(self.scale) + math.log(2))

    def _partials(self, x: Array) -> Partials:
        return self._chain_rule(x, dnll_dz=jnp.sign)

    def _sample(self, key: Array, shape: Shape) -> Array:
        u = uniform(key, shape, self._dtype)
        magnitude = -jnp.log(2 * u.tail)
        return self.loc + self.scale * jnp.where(u.is_lower_half, magnitude, -magnitude)

    def _variance(self) -> Array:
        return 2 * self.scale * self.scale

    def _entropy(self) -> Array:
        return safe_log(self.scale) + (1 + math.log(2))

    def _cdf(self, x: Array) -> Array:
        z = self._standardize(x)
        tail = jnp.exp(jnp.where(z < 0, z, -z)) / 2
        return jnp.where(z < 0, tail, 1 - tail)

    def _tails(self, x: Array) -> LogTails:
        z = self._standardize(x)
        return LogTails.of_one(z < 0, jnp.where(z < 0, z, -z) + LOG_HALF)

    def _quantile(self, log_cdf: Array, log_survival: Array) -> Array:
        z = jnp.where(log_cdf < log_survival, log_cdf - LOG_HALF, LOG_HALF - log_survival)
        return self.loc + self.scale * z

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        z, other_z = self._standardize(x), other._standardize(y)
        same_side, sign = jnp.sign(z) == jnp.sign(other_z), jnp.sign(z)
        from_offsets, from_scales = self._z_difference_terms(x, other, y)
        return [
            jnp.where(same_side, -sign * from_offsets, -jnp.abs(z)),
            jnp.where(same_side, -sign * from_scales, jnp.abs(other_z)),
            log_quotient(other.scale, self.scale),
        ]

    def _kl(self, other: Self) -> Array:
        z = self._standardize(other.loc)
        loc_term = (
            exp_remainder(jnp.where(z < 0, z, -z)) * self.scale * safe_reciprocal(other.scale)
        )
        return unit_deviance(self.scale, other.scale) + loc_term


@op()
def laplace_log_prob(x: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> Array:
    """`-|x - loc| / scale - log(2 * scale)`. At `loc`, its derivative in `x` is 0.

    Examples:
        >>> value = fnops.distributions.laplace_log_prob(1.0, 0.0, 1.0)
        >>> print(f"{value:.4f}")
        -1.6931
    """
    return Laplace._eval_log_prob(x, loc=loc, scale=scale)
