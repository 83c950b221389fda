"""The inverse gamma distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.jit import op
from fnops._core.values import is_positive, masked, nan_unless
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Slopes
from fnops.distributions._gamma import Gamma
from fnops.distributions._gamma_terms import entropy_term
from fnops.distributions._sampling import relative_log_gamma, scaled_exp
from fnops.numerics._exact import product_minus
from fnops.numerics._logs import is_zero, log_and_deviance, log_quotient
from fnops.numerics._quotients import logarithm, reciprocal
from fnops.numerics._stirling import digamma_gap, stirling
from fnops.numerics._tails import far_above, gamma_tail


@op()
def inverse_gamma_log_prob(x: ArrayLike, concentration: ArrayLike, scale: ArrayLike) -> Array:
    """`a * log(scale) - (a + 1) * log(x) - scale / x - lgamma(a)`, with `a = concentration`.

    Examples:
        >>> value = fnops.distributions.inverse_gamma_log_prob(1.0, 1e6, 1e6)
        >>> print(f"{value:.4f}")
        5.9888
    """
    return InverseGamma._evaluate(x, concentration=concentration, scale=scale)


class InverseGamma(Family):
    """The reciprocal of a draw from `Gamma(concentration, rate=scale)`.

    Examples:
        >>> print(fnops.distributions.InverseGamma(3.0, 4.0).mean())
        2.0
    """

    concentration: Array
    scale: Array

    _needs = "`concentration` and `scale` must be finite and above 0"

    def __init__(self, concentration: ArrayLike, scale: ArrayLike) -> None:
        self._keep(concentration=concentration, scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return inverse_gamma_log_prob(x, self.concentration, self.scale)

    def _valid(self) -> Array:
        return is_positive(self.concentration) & is_positive(self.scale)

    def _bounds(self) -> tuple[float, None]:
        return 0.0, None

    def _density(self, x: Array) -> Array:
        a = self.concentration
        log, distance = log_and_deviance(self.scale / a, x, a, self._excess(x))
        return log - distance + (2 * jnp.log(a) - jnp.log(self.scale) - stirling(a))

    def _slopes(self, x: Array) -> Slopes:
        a, excess, edge = self.concentration, self._excess(x), is_zero(x)
        log = log_quotient(self.scale / a, x, masked(~edge, excess) * (x / a))
        return {
            "x": (excess - 1) * reciprocal(jnp.where(edge, 1, x)),
            "concentration": log + digamma_gap(a),
            "scale": -excess * reciprocal(self.scale),
        }

    def _draw(self, key: Array, shape: Shape) -> Array:
        a = self.concentration
        return scaled_exp(self.scale / a, -relative_log_gamma(key, a, shape), power_tail=True)

    def _mean(self) -> Array:
        a = self.concentration
        return jnp.where(a > 1, self.scale * reciprocal(a - 1), jnp.inf)

    def _variance(self) -> Array:
        a = self.concentration
        mean = self.scale * reciprocal(a - 1)
        return jnp.where(a > 2, mean * mean * reciprocal(a - 2), jnp.inf)

    def _mode(self) -> Array:
        return self.scale / (self.concentration + 1)

    def _entropy(self) -> Array:
        a = self.concentration
        return entropy_term(a) + 2 * (digamma_gap(a) - logarithm(a)) + logarithm(self.scale)

    def _cdf(self, x: Array) -> Array:
        x = jnp.maximum(x, lax.stop_gradient(self.scale / far_above(self.concentration)))
        tail = gamma_tail(self.concentration, self.scale * reciprocal(x), self._excess(x))
        value = tail.above(jnp.exp(self._log_prob(x) + logarithm(x)))
        message = "InverseGamma.cdf: `scale / concentration` overflows"
        return nan_unless(self.scale / self.concentration < jnp.inf, value, message)

    def _kl(self, other: Self) -> Array:
        return Gamma(self.concentration, self.scale)._kl(Gamma(other.concentration, other.scale))

    def _excess(self, x: Array) -> Array:
        """`scale / x - concentration`."""
        a = self.concentration
        huge = a * x > 1e30
        gap = jnp.where(huge, self.scale, -product_minus(a, masked(~huge, x), self.scale))
        return jnp.where(is_zero(x), jnp.inf, gap * reciprocal(x) - masked(huge, a + 0 * x))
