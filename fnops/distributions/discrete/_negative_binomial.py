"""The negative binomial distribution."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_positive, masked
from fnops._special.exact import two_sum
from fnops._special.log_space import LogTails
from fnops._special.stirling import (
    log_minus_digamma,
    stirling_remainder,
    stirling_remainder_of_count,
)
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._gamma_sampling import relative_log_gamma
from fnops.distributions.discrete._entropy_terms import require_equal_counts
from fnops.distributions.discrete._poisson import Poisson
from fnops.distributions.discrete._two_outcomes import Trials, TwoOutcomes


class NegativeBinomial(TwoOutcomes):
    """The number of successes before failure number `total_count`.

    Examples:
        >>> print(fnops.distributions.NegativeBinomial(2.0, probs=0.75).mean())
        6.0
    """

    total_count: Array

    _requirements = (
        "`total_count` must be finite and above 0, `probs` from 0 to 1, and `logits` not NaN"
    )

    def __init__(
        self,
        total_count: ArrayLike,
        *,
        logits: ArrayLike | None = None,
        probs: ArrayLike | None = None,
    ) -> None:
        self._set_parameters(total_count=total_count, logits=logits, probs=probs)

    def log_prob(self, x: ArrayLike) -> Array:
        return negative_binomial_log_prob(x, self.total_count, logits=self.logits, probs=self.probs)

    def _log_density(self, x: Array) -> Array:
        # This is `log(choose(n - 1, k)) + k * log(p) + r * log(q)`, in Loader's saddle-point form.
        k, r, n, _ = trials = self._trials(x)
        remainders = stirling_remainder(n) - stirling_remainder(r) - stirling_remainder_of_count(k)
        return masked(k != 0, remainders + jnp.log(r / n)) - self._deviance(trials)

    def _partials(self, x: Array) -> Partials:
        k, r, n, excess = trials = self._trials(x)
        q = self._probabilities()[1]
        log_k = self._log_expected_ratios(Trials(k + 1, r, n + 1, excess - q))[0] - jnp.log1p(1 / n)
        log_r = self._log_expected_ratios(trials._replace(k=jnp.maximum(k, 1)))[1]
        return {
            "x": log_k + log_minus_digamma(k + 1) - log_minus_digamma(n),
            "total_count": log_r + (log_minus_digamma(r) - log_minus_digamma(n)),
            **self._probability_partials(trials),
        }

    def _valid(self) -> Array:
        return super()._valid() & is_positive(self.total_count)

    def _bounds(self) -> tuple[float, None]:
        return 0.0, None

    def _outside(self, x: Array) -> Array:
        return super()._outside(x) | self._impossible(x, self.total_count)

    def _sample(self, key: Array, shape: Shape) -> Array:
        # The count is a Poisson draw whose rate is a gamma draw.
        gamma_key, poisson_key = jax.random.split(key)
        r, mean = lax.stop_gradient((self.total_count, self._mean()))
        rate = mean * jnp.exp(relative_log_gamma(gamma_key, r, shape))
        return Poisson(rate)._sample(poisson_key, shape)

    def _mean(self) -> Array:
        return self.total_count * self._odds()

    def _variance(self) -> Array:
        return self._mean() * (1 + self._odds())

    def _mode(self) -> Array:
        return masked(self.total_count > 1, jnp.floor((self.total_count - 1) * self._odds()))

    def _cdf(self, x: Array) -> Array:
        trials = self._trials(x)
        return self._cdf_from_beta(trials, weight=trials.n)

    def _tails(self, x: Array) -> LogTails:
        trials = self._trials(x)
        return self._tails_from_beta(trials, weight=trials.n)

    def _kl(self, other: Self) -> Array:
        r = self.total_count
        value = r * (1 + self._odds()) * self._kl_per_trial(other)
        return require_equal_counts("NegativeBinomial", r, other.total_count, value)

    def _trials(self, k: Array) -> Trials:
        r = self.total_count
        n, n_error = two_sum(k, r)
        return Trials(k, r, n, self._excess(k, r, n, n_error))

    def _odds(self) -> Array:
        return jnp.exp(self.logits) if self.probs is None else self.probs / (1 - self.probs)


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
    return NegativeBinomial._eval_log_prob(x, total_count=total_count, logits=logits, probs=probs)
