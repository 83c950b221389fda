"""The Weibull distribution."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_positive, masked
from fnops._special.arithmetic import multiply_no_nan, safe_reciprocal
from fnops._special.exponentials import exp_remainder
from fnops._special.log_gamma import lgamma1p_remainder
from fnops._special.log_space import LogTails, log_of_hazard, tails_of_hazard
from fnops._special.logs import is_zero, log_minus, log_quotient, safe_log
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import uniform
from fnops.distributions.continuous._gumbel import Gumbel
from fnops.distributions.continuous._log_scale import LogScale


class Weibull(LogScale):
    """A lifetime whose survival function is `exp(-(x / scale)**concentration)`.

    Examples:
        >>> print(fnops.distributions.Weibull(2.0, 1.0).log_survival(1.0))
        -1.0
    """

    concentration: Array

    _requirements = "`concentration` and `scale` must be finite and above 0"

    def __init__(self, concentration: ArrayLike, scale: ArrayLike) -> None:
        self._set_parameters(concentration=concentration, scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return weibull_log_prob(x, self.concentration, self.scale)

    def _log_density(self, x: Array) -> Array:
        k, log_ratio = self.concentration, log_quotient(x, self.scale)
        hazard = jnp.exp(k * log_ratio)
        power = masked(hazard != jnp.inf, multiply_no_nan(k - 1, log_ratio))
        return log_quotient(k, self.scale) + power - hazard

    def _partials(self, x: Array) -> Partials:
        k, log_ratio = self.concentration, log_quotient(x, self.scale)
        excess, inverse = jnp.expm1(k * log_ratio), safe_reciprocal(self.scale)
        # The derivative in `x` is `(k - 1 - k * hazard) / x`. Its two forms cancel in other places.
        is_low = excess < -0.5
        power = jnp.exp(masked(is_low, multiply_no_nan(k - 1, log_ratio)))
        low = (k - 1) * safe_reciprocal(x) - k * power * inverse
        dx = jnp.where(is_low, low, -(1 + k * excess) * safe_reciprocal(x))
        return {
            "x": jnp.where(is_zero(x) & (k != 1), jnp.where(k > 1, jnp.inf, -jnp.inf), dx),
            "concentration": safe_reciprocal(k) - log_ratio * excess,
            "scale": k * excess * inverse,
        }

    def _unconstrained_log_density(self, u: Array) -> Array:
        log_hazard = -self.concentration * log_minus(self.scale, u)
        overflows = jnp.exp(log_hazard) == jnp.inf
        value = safe_log(self.concentration) - 1 - exp_remainder(masked(~overflows, log_hazard))
        return jnp.where(overflows, -jnp.inf, value)

    def _valid(self) -> Array:
        return is_positive(self.concentration) & is_positive(self.scale)

    def _bounds(self) -> tuple[float, None]:
        return 0.0, None

    def _safe_value(self) -> Array:
        return lax.stop_gradient(self.scale)

    def _sample(self, key: Array, shape: Shape) -> Array:
        u = uniform(key, shape, self._dtype)
        return self._quantile(u.log(), u.flipped().log())

    def _mean(self) -> Array:
        t = safe_reciprocal(self.concentration)
        return self.scale * jnp.exp(lgamma1p_remainder(t) - np.euler_gamma * t)

    def _variance(self) -> Array:
        t = safe_reciprocal(self.concentration)
        relative = jnp.expm1(lgamma1p_remainder(2 * t) - 2 * lgamma1p_remainder(t))
        return self._mean() * (self._mean() * relative)

    def _mode(self) -> Array:
        k = self.concentration
        t = masked(k > 1, safe_reciprocal(k))
        return masked(k > 1, self._from_log_ratio(t * jnp.log1p(-t)))

    def _entropy(self) -> Array:
        k = self.concentration
        return log_quotient(self.scale, k) + np.euler_gamma * (1 - safe_reciprocal(k)) + 1

    def _cdf(self, x: Array) -> Array:
        return -jnp.expm1(self._tails(x).upper)

    def _tails(self, x: Array) -> LogTails:
        log_hazard = self.concentration * log_quotient(x, self.scale)
        overflows = jnp.exp(log_hazard) == jnp.inf
        hazard = jnp.where(overflows, jnp.inf, jnp.exp(masked(~overflows, log_hazard)))
        return tails_of_hazard(hazard, log_hazard)

    def _quantile(self, log_cdf: Array, log_survival: Array) -> Array:
        log_hazard = log_of_hazard(LogTails(log_cdf, log_survival))
        return self._from_log_ratio(log_hazard * safe_reciprocal(self.concentration))

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        # The log-density is `log(k / x) + z - exp(z)`, for the log-hazard `z`.
        k, log_ratio = self.concentration, log_quotient(y, other.scale)
        changes = [
            k * log_quotient(x, y),
            k * log_quotient(other.scale, self.scale),
            (k - other.concentration) * log_ratio,
        ]
        z, change = other.concentration * log_ratio, sum(changes[1:], changes[0])
        is_small = sum(map(jnp.abs, changes)) < 1
        return [
            log_quotient(k, other.concentration),
            log_quotient(y, x),
            jnp.where(is_small, -jnp.expm1(z) * jnp.expm1(change) - exp_remainder(change), jnp.nan),
        ]

    def _kl(self, other: Self) -> Array:
        # `-log(x)` has a Gumbel distribution. Stretching both by `a * b` keeps their scales exact.
        a, b = self.concentration, other.concentration
        loc = a * (b * log_quotient(other.scale, self.scale))
        return Gumbel(loc, b)._kl(Gumbel(jnp.zeros_like(a), a))


@op()
def weibull_log_prob(x: ArrayLike, concentration: ArrayLike, scale: ArrayLike) -> Array:
    """`log(k / scale) + (k - 1) * log(x / scale) - (x / scale)**k`, for `x` from 0.

    `k` is `concentration`.

    Examples:
        >>> value = fnops.distributions.weibull_log_prob(1.0, 2.0, 1.0)
        >>> print(f"{value:.4f}")
        -0.3069
    """
    return Weibull._eval_log_prob(x, concentration=concentration, scale=scale)
