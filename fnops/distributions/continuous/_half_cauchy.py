"""The half-Cauchy distribution."""

import math
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_above_zero
from fnops._special.logistic import softplus
from fnops._special.logs import log_quotient, safe_log
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Partials
from fnops.distributions._gamma_sampling import scaled_exp
from fnops.distributions._noise import uniform
from fnops.distributions._parameters import apply_per_event
from fnops.distributions.continuous._cauchy import Cauchy


class HalfCauchy(Family):
    """The absolute value of a draw from `Cauchy(0, scale)`. Its mean and variance are infinite.

    Examples:
        >>> print(fnops.distributions.HalfCauchy(5.0).cdf(5.0))
        0.5
    """

    scale: Array

    _requirements = "`scale` must be above 0"
    _scales_with_x = ("scale",)

    def __init__(self, scale: ArrayLike) -> None:
        self._set_parameters(scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return half_cauchy_log_prob(x, self.scale)

    def _log_density(self, x: Array) -> Array:
        return self._unfolded()._log_density(x) + math.log(2)

    def _partials(self, x: Array) -> Partials:
        return self._unfolded()._partials(x)

    def _unconstrained_log_prob(self, u: Array) -> Array:
        return _log_prob_of_log(self, u)

    def _valid(self) -> Array:
        return is_above_zero(self.scale)

    def _bounds(self) -> tuple[float, None]:
        return 0.0, None

    def _sample(self, key: Array, shape: Shape) -> Array:
        u = uniform(key, shape, self._dtype)
        tangent = jnp.tan(math.pi / 2 * u.tail)
        return self.scale * jnp.where(u.is_lower_half, tangent, 1 / tangent)

    def _mean(self) -> float:
        return math.inf

    def _variance(self) -> float:
        return math.inf

    def _mode(self) -> float:
        return 0.0

    def _entropy(self) -> Array:
        return self._unfolded()._entropy() - math.log(2)

    def _cdf(self, x: Array) -> Array:
        return jnp.arctan2(x, self.scale) * (2 / math.pi)

    def _log_cdf(self, x: Array) -> Array:
        return _log_angle(x, self.scale)

    def _log_survival(self, x: Array) -> Array:
        return _log_angle(self.scale, x)

    def _quantile(self, log_cdf: Array, log_survival: Array) -> Array:
        is_lower = log_cdf < log_survival
        log_angle = jnp.where(is_lower, log_cdf, log_survival) + math.log(math.pi / 2)
        angle = jnp.exp(jnp.maximum(log_angle, -20))  # Below this, the tangent equals the angle.
        log_tangent = log_angle + jnp.log(jnp.tan(angle) / angle)
        return scaled_exp(self.scale, jnp.where(is_lower, log_tangent, -log_tangent))

    def _kl(self, other: Self) -> Array:
        return self._unfolded()._kl(other._unfolded())

    def _unfolded(self) -> Cauchy:
        """The Cauchy distribution of which this is the absolute value."""
        return Cauchy(jnp.zeros((), self._dtype), self.scale)


@op()
def half_cauchy_log_prob(x: ArrayLike, scale: ArrayLike) -> Array:
    """`log(2 / (pi * scale)) - log(1 + (x / scale)**2)`, for `x` from 0.

    Examples:
        >>> value = fnops.distributions.half_cauchy_log_prob(1.0, 1.0)
        >>> print(f"{value:.4f}")
        -1.1447
    """
    return HalfCauchy._eval_log_prob(x, scale=scale)


@jax.jit
def _log_prob_of_log(family: HalfCauchy, u: Array) -> Array:
    def formula(d: HalfCauchy, u: Array) -> Array:
        z = 2 * (u - safe_log(d.scale))
        return math.log(2 / math.pi) - (softplus(z) + softplus(-z)) / 2

    return apply_per_event(formula, family, u)


def _log_angle(y: Array, x: Array) -> Array:
    """`log(arctan(y / x) / (pi / 2))` for positive numbers, whose quotient may be out of range."""
    is_steep = y > x
    log_tangent = log_quotient(jnp.where(is_steep, x, y), jnp.where(is_steep, y, x))
    tangent = jnp.exp(jnp.maximum(log_tangent, -20))  # Below this, the angle equals the tangent.
    log_smaller = log_tangent + jnp.log(jnp.arctan(tangent) / tangent * (2 / math.pi))
    return jnp.where(is_steep, jnp.log1p(-jnp.exp(log_smaller)), log_smaller)
