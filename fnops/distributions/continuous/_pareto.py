"""The Pareto distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_positive
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.log_space import LogTails, log1mexp
from fnops._special.logistic import softplus
from fnops._special.logs import log_minus, log_quotient, safe_log, unit_deviance
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import uniform
from fnops.distributions.continuous._log_scale import LogScale


class Pareto(LogScale):
    """A power law from `scale` upwards, whose survival function is `(scale / x)**concentration`.

    The mean is infinite up to a `concentration` of 1, and the variance up to 2.

    Examples:
        >>> print(fnops.distributions.Pareto(3.0, 2.0).mean())
        3.0
    """

    concentration: Array

    _requirements = "`concentration` and `scale` must be finite and above 0"

    def __init__(self, concentration: ArrayLike, scale: ArrayLike) -> None:
        self._set_parameters(concentration=concentration, scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return pareto_log_prob(x, self.concentration, self.scale)

    def _log_density(self, x: Array) -> Array:
        a = self.concentration
        return log_quotient(a, self.scale) - (a + 1) * log_quotient(x, self.scale)

    def _partials(self, x: Array) -> Partials:
        a = self.concentration
        return {
            "x": -(a + 1) * safe_reciprocal(x),
            "concentration": safe_reciprocal(a) - log_quotient(x, self.scale),
            "scale": a * safe_reciprocal(self.scale),
        }

    def _unconstrained_log_density(self, u: Array) -> Array:
        z = -log_minus(self.scale, u)  # `x / scale` is `1 + exp(z)`.
        return safe_log(self.concentration) - softplus(-z) - self.concentration * softplus(z)

    def _valid(self) -> Array:
        return is_positive(self.concentration) & is_positive(self.scale)

    def _bounds(self) -> tuple[Array, None]:
        return self.scale, None

    def _safe_value(self) -> Array:
        return lax.stop_gradient(self.scale)

    def _sample(self, key: Array, shape: Shape) -> Array:
        u = uniform(key, shape, self._dtype)
        return self._quantile(u.log(), u.flipped().log())

    def _mean(self) -> Array:
        a = self.concentration
        return jnp.where(a > 1, self.scale * (1 + safe_reciprocal(a - 1)), jnp.inf)

    def _variance(self) -> Array:
        a = self.concentration
        width = self.scale * safe_reciprocal(a - 1)
        return jnp.where(a > 2, width * width * (1 + 2 * safe_reciprocal(a - 2)), jnp.inf)

    def _mode(self) -> Array:
        return self.scale

    def _entropy(self) -> Array:
        a = self.concentration
        return log_quotient(self.scale, a) + safe_reciprocal(a) + 1

    def _cdf(self, x: Array) -> Array:
        return -jnp.expm1(self._tails(x).upper)

    def _tails(self, x: Array) -> LogTails:
        log_survival = -self.concentration * log_quotient(x, self.scale)
        return LogTails(log1mexp(log_survival), log_survival)

    def _quantile(self, log_cdf: Array, log_survival: Array) -> Array:
        return self._from_log_ratio(-log_survival * safe_reciprocal(self.concentration))

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        a, b = self.concentration, other.concentration
        return [
            log_quotient(a, b),
            (a + 1) * log_quotient(y, x),
            a * log_quotient(self.scale, other.scale),
            (b - a) * log_quotient(y, other.scale),
        ]

    def _kl(self, other: Self) -> Array:
        a, b = self.concentration, other.concentration
        value = unit_deviance(b, a) + b * log_quotient(self.scale, other.scale)
        return jnp.where(self.scale < other.scale, jnp.inf, value)


@op()
def pareto_log_prob(x: ArrayLike, concentration: ArrayLike, scale: ArrayLike) -> Array:
    """`log(a / scale) - (a + 1) * log(x / scale)`, for `x` from `scale`. `a` is `concentration`.

    Examples:
        >>> value = fnops.distributions.pareto_log_prob(2.0, 3.0, 1.0)
        >>> print(f"{value:.4f}")
        -1.6740
    """
    return Pareto._eval_log_prob(x, concentration=concentration, scale=scale)
