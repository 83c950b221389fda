"""The negative binomial distribution."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_positive, masked
from fnops._special.exact import two_sum
from fnops._special.stirling import (
    log_minus_digamma,
    stirling_remainder,
    stirling_remainder_of_count,
)
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._sampling import relative_log_gamma
from fnops.distributions.discrete._masses import for_equal_counts
from fnops.distributions.discrete._poisson import Poisson
from fnops.distributions.discrete._two_outcomes import TwoOutcomes


@op()
def negative_binomial_log_prob(
    x: ArrayLike,
    total_count: ArrayLike,
    *,
    logits: ArrayLike | None = None,
    probs: ArrayLike | None = None,
) -> Array:
    """`log(choose(x + r - 1, x)) + x * log(p) + r * log(1 - p)`, for whole `x` from 0.

    `r` is `total_count`, which need not be whole, and `p` is `probs` or `sigmoid(logits)`. This is
    PyTorch's convention; SciPy's `p` is our `1 - p`.

    Examples:
        >>> value = fnops.distributions.negative_binomial_log_prob(1e6, 1e6, probs=0.5)
        >>> print(f"{value:.4f}")
        -8.1733
    """
    return NegativeBinomial._evaluate(x, total_count=total_count, logits=logits, probs=probs)


class NegativeBinomial(TwoOutcomes):
    """The number of successes before failure number `total_count`.

    Examples:
        >>> print(fnops.distributions.NegativeBinomial(2.0, probs=0.75).mean())
        6.0
    """

    total_count: Array

    _needs = "`total_count` must be finite and above 0, `probs` from 0 to 1, and `logits` not NaN"

    def __init__(
        self,
        total_count: ArrayLike,
        *,
        logits: ArrayLike | None = None,
        probs: ArrayLike | None = None,
    ) -> None:
        self._keep(total_count=total_count, logits=logits, probs=probs)

    def log_prob(self, x: ArrayLike) -> Array:
        return negative_binomial_log_prob(x, self.total_count, logits=self.logits, probs=self.probs)

    def _valid(self) -> Array:
        return super()._valid() & is_positive(self.total_count)

    def _bounds(self) -> tuple[float, None]:
        return 0.0, None

    def _outside(self, x: Array) -> Array:
        return super()._outside(x) | self._impossible(x, self.total_count)

    def _log_density(self, x: Array) -> Array:
        k, r, n, excess = self._tally(x)
        ways = masked(
            k != 0,
            stirling_remainder(n)
            - stirling_remainder(r)
            - stirling_remainder_of_count(k)
            + jnp.log(r / n),
        )
        return ways - self._deviance(k, r, n, excess)

    def _partials(self, x: Array) -> Partials:
        (k, r, n, excess), q = self._tally(x), self._chances()[1]
        by_k = self._log_shares(k + 1, r, n + 1, excess - q)[0] - jnp.log1p(1 / n)
        by_r = self._log_shares(jnp.maximum(k, 1), r, n, excess)[1]
        return {
            "x": by_k + log_minus_digamma(k + 1) - log_minus_digamma(n),
            "total_count": by_r + (log_minus_digamma(r) - log_minus_digamma(n)),
            **self._chance_slopes(k, r, excess),
        }

    def _sample(self, key: Array, shape: Shape) -> Array:
        first, second = jax.random.split(key)
        r, mean = lax.stop_gradient((self.total_count, self._mean()))
        return Poisson(mean * jnp.exp(relative_log_gamma(first, r, shape)))._sample(second, shape)

    def _mean(self) -> Array:
        return self.total_count * self._odds()

    def _variance(self) -> Array:
        return self._mean() * (1 + self._odds())

    def _mode(self) -> Array:
        return masked(self.total_count > 1, jnp.floor((self.total_count - 1) * self._odds()))

    def _cdf(self, x: Array) -> Array:
        k, r, n, excess = self._tally(x)
        return self._at_most(k, r, excess, n)

    def _kl(self, other: Self) -> Array:
        r = self.total_count
        value = r * (1 + self._odds()) * self._trial_divergence(other)
        return for_equal_counts("NegativeBinomial", r, other.total_count, value)

    def _tally(self, k: Array) -> tuple[Array, Array, Array, Array]:
        """Successes, failures, trials and `_excess`."""
        n, lost = two_sum(k, self.total_count)
        return k, self.total_count, n, self._excess(k, self.total_count, n, lost)

    def _odds(self) -> Array:
        return jnp.exp(self.logits) if self.probs is None else self.probs / (1 - self.probs)
