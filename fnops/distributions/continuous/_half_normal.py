"""The half-normal distribution."""

import math
from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import erf
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_above_zero, masked
from fnops._special.log_space import LOG_HALF, LogTails
from fnops._special.logs import log_quotient
from fnops._special.normal_tails import log_normal_tail, normal_tail_start
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Partials
from fnops.distributions._noise import half_normal_quantile, uniform
from fnops.distributions.continuous._normal import Normal


class HalfNormal(Family):
    """The absolute value of a draw from `Normal(0, scale)`.

    Examples:
        >>> print(fnops.distributions.HalfNormal(2.0).cdf(0.0))
        0.0
    """

    scale: Array

    _requirements = "`scale` must be above 0"
    _handles_infinity = True
    _scales_with_x = ("scale",)

    def __init__(self, scale: ArrayLike) -> None:
        self._set_parameters(scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return half_normal_log_prob(x, self.scale)

    def _log_density(self, x: Array) -> Array:
        return self._unfolded()._log_density(x) + math.log(2)

    def _partials(self, x: Array) -> Partials:
        return self._unfolded()._partials(x)

    def _valid(self) -> Array:
        return is_above_zero(self.scale)

    def _bounds(self) -> tuple[float, None]:
        return 0.0, None

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.scale * half_normal_quantile(uniform(key, shape, self._dtype))

    def _mean(self) -> Array:
        return self.scale * math.sqrt(2 / math.pi)

    def _variance(self) -> Array:
        return self.scale * self.scale * (1 - 2 / math.pi)

    def _mode(self) -> float:
        return 0.0

    def _entropy(self) -> Array:
        return self._unfolded()._entropy() - math.log(2)

    def _cdf(self, x: Array) -> Array:
        return erf(self._unfolded()._standardize(x) * math.sqrt(0.5))

    def _tails(self, x: Array) -> LogTails:
        z = self._unfolded()._standardize(x)
        is_lower, is_tiny = z < 0.7, z < 1e-9
        linear = log_quotient(x, self.scale) + math.log(2 / math.pi) / 2
        lower = jnp.log(erf(jnp.where(is_lower & ~is_tiny, z, 1) * math.sqrt(0.5)))
        tail = jnp.where(is_lower, jnp.where(is_tiny, linear, lower), log_normal_tail(z) - LOG_HALF)
        return LogTails.of_one(is_lower, tail)

    def _quantile(self, log_cdf: Array, log_survival: Array) -> Array:
        is_lower = log_cdf < log_survival
        lower = math.sqrt(2) * lax.erf_inv(masked(is_lower, jnp.exp(log_cdf)))
        return self.scale * jnp.where(is_lower, lower, normal_tail_start(log_survival + LOG_HALF))

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        return self._unfolded()._ratio_terms(x, other._unfolded(), y)

    def _kl(self, other: Self) -> Array:
        return self._unfolded()._kl(other._unfolded())

    def _unfolded(self) -> Normal:
        """The normal distribution of which this is the absolute value."""
        return Normal(jnp.zeros((), self._dtype), self.scale)


@op()
def half_normal_log_prob(x: ArrayLike, scale: ArrayLike) -> Array:
    """`log(2)` plus the log-density of `Normal(0, scale)`, for `x` from 0.

    Examples:
        >>> value = fnops.distributions.half_normal_log_prob(1.0, 1.0)
        >>> print(f"{value:.4f}")
        -0.7258
    """
    return HalfNormal._eval_log_prob(x, scale=scale)
