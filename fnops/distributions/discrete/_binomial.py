"""The binomial distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_count, masked
from fnops._sharding.varying import unify_varying
from fnops._special.arithmetic import multiply_no_nan
from fnops._special.exact import no_reassociate
from fnops._special.log_space import LogTails
from fnops._special.logs import unit_deviance
from fnops._special.stirling import (
    lgamma_difference,
    log_minus_digamma,
    stirling_remainder_of_count,
)
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._rejection import broadcast_to_draws
from fnops.distributions.discrete._count_sampling import SMALL_MEAN, Inversion, TransformedRejection
from fnops.distributions.discrete._entropy_terms import require_equal_counts
from fnops.distributions.discrete._two_outcomes import Trials, TwoOutcomes


class Binomial(TwoOutcomes):
    """The number of successes in `total_count` trials.

    Examples:
        >>> print(fnops.distributions.Binomial(10, probs=0.25).mean())
        2.5
    """

    total_count: Array

    _requirements = (
        "`total_count` must be a whole number from 0, `probs` from 0 to 1, and `logits` not NaN"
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
        return binomial_log_prob(x, self.total_count, logits=self.logits, probs=self.probs)

    def _log_density(self, x: Array) -> Array:
        # This is `log(choose(n, k)) + k * log(p) + m * log(q)`, in Loader's saddle-point form.
        trials, remainder = self._trials(x), stirling_remainder_of_count
        remainders = remainder(trials.n) - (remainder(trials.k) + remainder(trials.m))
        return remainders - self._deviance(trials)

    def _partials(self, x: Array) -> Partials:
        k, m, n, _ = trials = self._trials(x)
        log_k, log_m = self._smoothed_log_ratios(x)
        dk, dm = log_k + log_minus_digamma(k + 1), log_m + log_minus_digamma(m + 1)
        dn = dm - log_minus_digamma(n + 1) - jnp.log1p(1 / (n + 1))
        return {"x": dk - dm, "total_count": dn, **self._probability_partials(trials)}

    def _valid(self) -> Array:
        return super()._valid() & is_count(self.total_count)

    def _bounds(self) -> tuple[float, Array]:
        return 0.0, self.total_count

    def _outside(self, x: Array) -> Array:
        return super()._outside(x) | self._impossible(x, self.total_count - x)

    def _sample(self, key: Array, shape: Shape) -> Array:
        p, q = self._probabilities()
        return sample_binomial(key, broadcast_to_draws(key, self.total_count, shape), p, q)

    def _mean(self) -> Array:
        return self.total_count * self._probabilities()[0]

    def _variance(self) -> Array:
        return self._mean() * self._probabilities()[1]

    def _mode(self) -> Array:
        return jnp.minimum(
            jnp.floor((self.total_count + 1) * self._probabilities()[0]), self.total_count
        )

    def _cdf(self, x: Array) -> Array:
        trials = self._trials(x)
        return self._cdf_from_beta(trials, weight=trials.m)

    def _tails(self, x: Array) -> LogTails:
        trials = self._trials(x)
        return self._tails_from_beta(trials, weight=trials.m)

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array] | None:
        if (changes := self._relative_changes(other)) is None:
            return None
        k, m, n, excess = other._trials(y)
        k_gap, n_gap = no_reassociate(x - y), no_reassociate(self.total_count - n)
        one = jnp.ones_like(changes[0])
        log_k, log_m = self._replace(total_count=n)._smoothed_log_ratios(y)
        from_counts = [
            multiply_no_nan(k_gap, log_k),
            multiply_no_nan(n_gap - k_gap, log_m),
            lgamma_difference(n + n_gap + 1, n + 1, n_gap) - n_gap * jnp.log1p(1 / (n + 1)),
            -lgamma_difference(x + 1, k + 1, k_gap),
            -lgamma_difference(no_reassociate(self.total_count - x) + 1, m + 1, n_gap - k_gap),
        ]
        from_probability = [excess * (changes[1] - changes[0])] + [
            jnp.where(change > -0.5, -count * unit_deviance(1 + change, one, change), jnp.nan)
            for count, change in zip((k, m), changes, strict=True)
        ]
        return from_counts + from_probability

    def _kl(self, other: Self) -> Array:
        n = self.total_count
        value = multiply_no_nan(n, self._kl_per_trial(other))
        return require_equal_counts("Binomial", n, other.total_count, value)

    def _trials(self, k: Array) -> Trials:
        n = self.total_count
        return Trials(k, no_reassociate(n - k), n, self._excess(k, n - k, n))

    def _smoothed_log_ratios(self, x: Array) -> list[Array]:
        """`_log_expected_ratios` after one more success and one more failure, so neither is 0."""
        (k, m, n, excess), (p, q) = self._trials(x), self._probabilities()
        return self._log_expected_ratios(Trials(k + 1, m + 1, n + 2, excess + (p - q)))


@op()
def binomial_log_prob(
    x: ArrayLike,
    total_count: ArrayLike,
    *,
    logits: ArrayLike | None = None,
    probs: ArrayLike | None = None,
) -> Array:
    """`log(choose(n, x)) + x * log(p) + (n - x) * log(1 - p)`, for whole `x` from 0 to `n`.

    `n` is `total_count`, and `p` is `probs` or `sigmoid(logits)`.

    Examples:
        >>> value = fnops.distributions.binomial_log_prob(500_000, 1_000_000, probs=0.5)
        >>> print(f"{value:.4f}")
        -7.1335
    """
    return Binomial._eval_log_prob(x, total_count=total_count, logits=logits, probs=probs)


def sample_binomial(key: Array, n: Array, p: Array, q: Array) -> Array:
    """Draws with the shape of `n`, for probabilities `p` and `q` that add up to 1."""
    n, p, q = lax.stop_gradient(unify_varying((n, p, q)))
    # The samplers count the rarer of the two outcomes.
    is_small, inversion, rejection = _samplers(n, jnp.minimum(p, q) + jnp.zeros_like(n))
    counts = jnp.where(is_small, inversion.sample(key), rejection.sample(key))
    saturated = (n - counts.astype(n.dtype)).astype(jnp.int32)  # The cast stops at int32's maximum.
    return jnp.where(p > q, jnp.where(n < 2.0**31, n.astype(jnp.int32) - counts, saturated), counts)


def attempt_binomial(key: Array, tries: Array, n: Array, p: Array) -> tuple[Array, Array]:
    """One attempt of `sample_binomial` for a `p` of at most 1/2, and whether it is rejected."""
    is_small, inversion, rejection = _samplers(n, p + jnp.zeros_like(n))
    proposal, rejected = rejection.attempt(key, tries)
    return jnp.where(is_small, inversion.sample(key), proposal), rejected & ~is_small


def _samplers(n: Array, p: Array) -> tuple[Array, Inversion, TransformedRejection]:
    """Where the mean is small, the sampler for those entries, and the sampler for the others."""
    is_small = n * p < SMALL_MEAN
    mass_at_zero, odds = jnp.exp(masked(is_small, n * jnp.log1p(-p))), p / (1 - p)
    inversion = Inversion(mass_at_zero, lambda k: odds * (n - k) / (k + 1))

    # The constants are those of Hörmann's algorithm BTRS.
    large = Binomial(jnp.where(is_small, 4 * SMALL_MEAN, n), probs=jnp.where(is_small, 0.5, p))
    std = jnp.sqrt(large._variance())
    b = 1.15 + 2.53 * std
    a = -0.0873 + 0.0248 * b + 0.01 * large.probs
    log_height = jnp.log((2.83 + 5.1 / b) * std) + large._log_prob(large._mode())
    rejection = TransformedRejection(large._mean() + 0.5, a, b, log_height, large._log_prob)
    return is_small, inversion, rejection
