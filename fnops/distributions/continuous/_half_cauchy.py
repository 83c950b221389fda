"""The half-Cauchy distribution."""

import math
from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_above_zero
from fnops._special.exact import no_reassociate
from fnops._special.log_space import LogTails
from fnops._special.logistic import softplus
from fnops._special.logs import log_quotient, safe_log
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import uniform
from fnops.distributions.continuous._cauchy import Cauchy
from fnops.distributions.continuous._log_scale import LogScale

_LOG_SMALL_ANGLE = -20.0  # Below its exponential, an angle equals its tangent in every dtype.


class HalfCauchy(LogScale):
    """The absolute value of a draw from `Cauchy(0, scale)`. Its mean and variance are infinite.

    Examples:
        >>> print(fnops.distributions.HalfCauchy(5.0).cdf(5.0))
        0.5
    """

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

    def _unconstrained_log_density(self, u: Array) -> Array:
        z = u - safe_log(self.scale)
        z = jnp.where(z < 0, -z, z)
        return math.log(2 / math.pi) - z - softplus(-2 * z)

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

    def _tails(self, x: Array) -> LogTails:
        # The smaller tail is an angle over pi / 2. Its tangent is `x / scale` or `scale / x`.
        is_lower, log_ratio = x < self.scale, log_quotient(x, self.scale)
        log_tangent = jnp.where(is_lower, log_ratio, -log_ratio)
        tangent = jnp.exp(jnp.maximum(log_tangent, _LOG_SMALL_ANGLE))
        log_tail = log_tangent + jnp.log(jnp.arctan(tangent) / tangent * (2 / math.pi))
        return LogTails.of_one(is_lower, log_tail)

    def _quantile(self, log_cdf: Array, log_survival: Array) -> Array:
        tails = LogTails(log_cdf, log_survival)
        log_angle = tails.smaller + math.log(math.pi / 2)
        angle = jnp.exp(jnp.maximum(log_angle, _LOG_SMALL_ANGLE))
        log_tangent = log_angle + jnp.log(jnp.tan(angle) / angle)
        return self._from_log_ratio(jnp.where(tails.is_lower_half, log_tangent, -log_tangent))

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        # The density is proportional to `scale / (x**2 + scale**2)`. For a constant `radius`, XLA
        # would join the two divisions into one by its square, which may overflow.
        radius = jnp.hypot(y, other.scale)
        pairs = (x, y), (self.scale, other.scale)
        changes = [no_reassociate((a - b) / radius) * ((a + b) / radius) for a, b in pairs]
        is_small = sum(map(jnp.abs, changes)) < 0.5
        from_radius = jnp.where(is_small, -jnp.log1p(sum(changes)), jnp.nan)
        return [log_quotient(self.scale, other.scale), from_radius]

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
