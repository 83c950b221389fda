"""The Poisson distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import masked
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.exact import no_reassociate
from fnops._special.log_space import LogTails
from fnops._special.logs import deviance, is_zero, log_and_deviance, log_quotient, safe_log
from fnops._special.stirling import (
    lgamma_difference,
    log_minus_digamma,
    stirling_remainder_of_count,
)
from fnops._special.tails import gamma_tail
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Partials
from fnops.distributions._rejection import broadcast_to_draws
from fnops.distributions.discrete._count_sampling import SMALL_MEAN, Inversion, TransformedRejection


class Poisson(Family):
    """The number of events, if `rate` of them are expected.

    Examples:
        >>> print(fnops.distributions.Poisson(3.5).mode())
        3
    """

    rate: Array

    _requirements = "`rate` must be finite and at least 0"
    _integer_valued = True

    def __init__(self, rate: ArrayLike) -> None:
        self._set_parameters(rate=rate)

    def log_prob(self, x: ArrayLike) -> Array:
        return poisson_log_prob(x, self.rate)

    def _log_density(self, x: Array) -> Array:
        # This is `x * log(rate) - rate - lgamma(x + 1)`, in Loader's saddle-point form. Its first
        # term is the deviance `x * log(x / rate) + rate - x`.
        return -log_and_deviance(self.rate, x, x, self.rate - x)[1] - stirling_remainder_of_count(x)

    def _partials(self, x: Array) -> Partials:
        return {
            "x": self._log_mass_ratio(x) + log_minus_digamma(x + 1),
            "rate": jnp.where(x == 0, -1, (x - self.rate) * safe_reciprocal(self.rate)),
        }

    def _valid(self) -> Array:
        return (self.rate >= 0) & (self.rate < jnp.inf)

    def _bounds(self) -> tuple[float, None]:
        return 0.0, None

    def _outside(self, x: Array) -> Array:
        return super()._outside(x) | (is_zero(self.rate) & (x > 0))

    def _sample(self, key: Array, shape: Shape) -> Array:
        rate = lax.stop_gradient(broadcast_to_draws(key, self.rate, shape))
        is_small = rate < SMALL_MEAN
        inversion = Inversion(jnp.exp(-masked(is_small, rate)), lambda k: rate / (k + 1))
        small_counts = inversion.sample(key)

        # The constants are those of Hörmann's algorithm PTRS.
        large = Poisson(jnp.clip(rate, SMALL_MEAN, 2.0**32))
        b = 0.931 + 2.53 * jnp.sqrt(large.rate)
        a, log_height = -0.059 + 0.02483 * b, jnp.log(1.1239 + 1.1328 / (b - 3.4))
        rejection = TransformedRejection(large.rate + 0.43, a, b, log_height, large._log_prob)
        return jnp.where(is_small, small_counts, rejection.sample(key))

    def _mean(self) -> Array:
        return self.rate

    def _variance(self) -> Array:
        return self.rate

    def _mode(self) -> Array:
        return jnp.floor(self.rate)

    def _cdf(self, x: Array) -> Array:
        tail = gamma_tail(x + 1, self.rate, no_reassociate(self.rate - x) - 1)
        return tail.survival(self.rate * jnp.exp(self._log_prob(x)))

    def _tails(self, x: Array) -> LogTails:
        tail = gamma_tail(x + 1, self.rate, no_reassociate(self.rate - x) - 1)
        log_mass = self._log_prob(x)
        return tail.logs(safe_log(self.rate) + log_mass, self.rate * jnp.exp(log_mass)).mirrored()

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        # Two terms each come from changing the count and the rate.
        return [
            (x - y) * self._log_mass_ratio(y),
            -lgamma_difference(x + 1, y + 1, x - y),
            (y - other.rate) * log_quotient(self.rate, other.rate),
            -deviance(other.rate, self.rate),
        ]

    def _kl(self, other: Self) -> Array:
        return deviance(self.rate, other.rate)

    def _log_mass_ratio(self, x: Array) -> Array:
        """`log(mass(x + 1) / mass(x))`."""
        return log_quotient(self.rate, x + 1, no_reassociate(self.rate - x) - 1)


@op()
def poisson_log_prob(x: ArrayLike, rate: ArrayLike) -> Array:
    """`x * log(rate) - rate - lgamma(x + 1)`, for whole `x` from 0.

    Examples:
        >>> value = fnops.distributions.poisson_log_prob(1e8, 1e8)
        >>> print(f"{value:.4f}")
        -10.1293
    """
    return Poisson._eval_log_prob(x, rate=rate)
