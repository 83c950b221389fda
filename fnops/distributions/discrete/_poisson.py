"""The Poisson distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import masked
from fnops._special.exact import no_reassociate
from fnops._special.logs import deviance, is_zero, log_and_deviance, log_quotient
from fnops._special.quotients import safe_reciprocal
from fnops._special.stirling import (
    lgamma_difference,
    log_minus_digamma,
    stirling_remainder_of_count,
)
from fnops._special.tails import gamma_tail
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Partials
from fnops.distributions._sampling import FEW, Hat, by_inversion, spread


@op()
def poisson_log_prob(x: ArrayLike, rate: ArrayLike) -> Array:
    """`x * log(rate) - rate - lgamma(x + 1)`, for whole `x` from 0.

    Examples:
        >>> value = fnops.distributions.poisson_log_prob(1e8, 1e8)
        >>> print(f"{value:.4f}")
        -10.1293
    """
    return Poisson._evaluate(x, rate=rate)


class Poisson(Family):
    """The number of events, if `rate` of them are expected.

    Examples:
        >>> print(fnops.distributions.Poisson(3.5).mode())
        3
    """

    rate: Array

    _needs = "`rate` must be finite and at least 0"
    _counts = True

    def __init__(self, rate: ArrayLike) -> None:
        self._keep(rate=rate)

    def log_prob(self, x: ArrayLike) -> Array:
        return poisson_log_prob(x, self.rate)

    def _valid(self) -> Array:
        return (self.rate >= 0) & (self.rate < jnp.inf)

    def _bounds(self) -> tuple[float, None]:
        return 0.0, None

    def _outside(self, x: Array) -> Array:
        return super()._outside(x) | (is_zero(self.rate) & (x > 0))

    def _log_density(self, x: Array) -> Array:
        return -log_and_deviance(self.rate, x, x, self.rate - x)[1] - stirling_remainder_of_count(x)

    def _partials(self, x: Array) -> Partials:
        return {
            "x": self._log_of_next(x) + log_minus_digamma(x + 1),
            "rate": jnp.where(x == 0, -1, (x - self.rate) * safe_reciprocal(self.rate)),
        }

    def _sample(self, key: Array, shape: Shape) -> Array:
        rate = lax.stop_gradient(spread(key, self.rate, shape))
        few = rate < FEW
        counts = by_inversion(key, jnp.exp(-masked(few, rate)), lambda k: rate / (k + 1))

        many = Poisson(jnp.clip(rate, FEW, 2.0**32))
        b = 0.931 + 2.53 * jnp.sqrt(many.rate)
        a, log_height = -0.059 + 0.02483 * b, jnp.log(1.1239 + 1.1328 / (b - 3.4))
        large = Hat(many.rate + 0.43, a, b, log_height, many._log_prob).draw(key)
        return jnp.where(few, counts, large)

    def _mean(self) -> Array:
        return self.rate

    def _variance(self) -> Array:
        return self.rate

    def _mode(self) -> Array:
        return jnp.floor(self.rate)

    def _cdf(self, x: Array) -> Array:
        tail = gamma_tail(x + 1, self.rate, no_reassociate(self.rate - x) - 1)
        return tail.above(self.rate * jnp.exp(self._log_prob(x)))

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        return [  # The change of the count, then of the rate.
            (x - y) * self._log_of_next(y),
            -lgamma_difference(x + 1, y + 1, x - y),
            (y - other.rate) * log_quotient(self.rate, other.rate),
            -deviance(other.rate, self.rate),
        ]

    def _kl(self, other: Self) -> Array:
        return deviance(self.rate, other.rate)

    def _log_of_next(self, x: Array) -> Array:
        """The log of the mass at `x + 1` over that at `x`."""
        return log_quotient(self.rate, x + 1, no_reassociate(self.rate - x) - 1)
