"""The gamma distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_positive, nan_unless
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.exact import no_reassociate, product_difference, product_minus
from fnops._special.log_space import LogTails
from fnops._special.logs import deviance, log_quotient, safe_log
from fnops._special.stirling import lgamma_difference, stirling_remainder
from fnops._special.tails import gamma_log_tails, gamma_tail, gamma_upper_limit
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Partials
from fnops.distributions._gamma_sampling import relative_log_gamma, scaled_exp
from fnops.distributions._gamma_terms import (
    kl_at_equal_means,
    log_kernel,
    partial_in_concentration,
    partial_in_x,
    standard_gamma_entropy,
)


class Gamma(Family):
    """The gamma distribution with mean `concentration / rate`.

    Examples:
        >>> print(fnops.distributions.Gamma(6.0, 2.0).mode())
        2.5
    """

    concentration: Array
    rate: Array

    _requirements = "`concentration` and `rate` must be finite and above 0"

    def __init__(self, concentration: ArrayLike, rate: ArrayLike) -> None:
        self._set_parameters(concentration=concentration, rate=rate)

    def log_prob(self, x: ArrayLike) -> Array:
        return gamma_log_prob(x, self.concentration, self.rate)

    def _log_density(self, x: Array) -> Array:
        # This is `a * log(rate) + (a - 1) * log(x) - rate * x - lgamma(a)`, with the large terms of
        # Stirling's series for `lgamma` cancelled by hand.
        a = self.concentration
        kernel = log_kernel(a, x, self._mean(), self._excess(x))
        return kernel + (jnp.log(self.rate) - stirling_remainder(a))

    def _partials(self, x: Array) -> Partials:
        a, excess = self.concentration, self._excess(x)
        return {
            "x": partial_in_x(a, x, excess, self.rate),
            "concentration": partial_in_concentration(a, x, self._mean(), excess),
            "rate": -excess * safe_reciprocal(self.rate),
        }

    def _valid(self) -> Array:
        return is_positive(self.concentration) & is_positive(self.rate)

    def _bounds(self) -> tuple[float, None]:
        return 0.0, None

    def _sample(self, key: Array, shape: Shape) -> Array:
        return scaled_exp(self._mean(), relative_log_gamma(key, self.concentration, shape))

    def _mean(self) -> Array:
        return self.concentration / self.rate

    def _variance(self) -> Array:
        return self._mean() * safe_reciprocal(self.rate)

    def _mode(self) -> Array:
        return jnp.maximum(self.concentration - 1, 0) / self.rate

    def _entropy(self) -> Array:
        return standard_gamma_entropy(self.concentration) - safe_log(self.rate)

    def _cdf(self, x: Array) -> Array:
        x = jnp.minimum(x, lax.stop_gradient(gamma_upper_limit(self.concentration) / self.rate))
        tail = gamma_tail(self.concentration, self.rate * x, self._excess(x))
        value = tail.cdf(jnp.exp(self._log_prob(x) + safe_log(x)))
        return nan_unless(self._mean() < jnp.inf, value, "Gamma.cdf: the mean overflows")

    def _tails(self, x: Array) -> LogTails:
        a, log_x = self.concentration, safe_log(x)
        near = jnp.minimum(x, lax.stop_gradient(gamma_upper_limit(a) / self.rate))
        overflows = self.rate * x == jnp.inf
        log_density = self._log_prob(jnp.where(overflows, near, x)) + log_x
        log_density = jnp.where(overflows, -jnp.inf, log_density)
        point = self.rate * near, safe_log(self.rate) + log_x, self._excess(near)
        message = "Gamma.cdf: the mean overflows"
        return gamma_log_tails(a, *point, nan_unless(self._mean() < jnp.inf, log_density, message))

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        a, b, excess = self.concentration, other.concentration, no_reassociate(other._excess(y))
        # Two terms each come from changing the value, the rate and the concentration.
        return [
            -(no_reassociate(self._excess(y)) + 1) * log_quotient(x, y),
            -self.rate * deviance(y, x),
            (no_reassociate(a - b) - excess) * log_quotient(self.rate, other.rate),
            -y * deviance(other.rate, self.rate),
            (a - b) * log_quotient(y, other._mean(), excess / other.rate),
            -lgamma_difference(a, b, a - b),
        ]

    def _kl(self, other: Self) -> Array:
        a, b = self.concentration, other.concentration
        excess = product_difference(a, other.rate, b, self.rate) / self.rate
        return deviance(b, self._mean() * other.rate, excess) + kl_at_equal_means(a, b, b - a)

    def _excess(self, x: Array) -> Array:
        """`rate * x - concentration`, without cancellation."""
        return product_minus(self.rate, x, self.concentration)


@op()
def gamma_log_prob(x: ArrayLike, concentration: ArrayLike, rate: ArrayLike) -> Array:
    """`a * log(rate) + (a - 1) * log(x) - rate * x - lgamma(a)`, with `a = concentration`.

    Examples:
        >>> value = fnops.distributions.gamma_log_prob(1e6, 1e6, 1.0)
        >>> print(f"{value:.4f}")
        -7.8267
    """
    return Gamma._eval_log_prob(x, concentration=concentration, rate=rate)
