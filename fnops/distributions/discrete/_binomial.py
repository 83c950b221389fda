"""The binomial distribution."""

from collections.abc import Callable
from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_count, masked
from fnops._sharding.varying import unify_varying
from fnops._special.exact import no_reassociate
from fnops._special.logs import unit_deviance
from fnops._special.products import multiply_no_nan
from fnops._special.stirling import (
    lgamma_difference,
    log_minus_digamma,
    stirling_remainder_of_count,
)
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._sampling import FEW, Hat, by_inversion, spread
from fnops.distributions.discrete._masses import for_equal_counts
from fnops.distributions.discrete._two_outcomes import TwoOutcomes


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
    return Binomial._evaluate(x, total_count=total_count, logits=logits, probs=probs)


class Binomial(TwoOutcomes):
    """The number of successes in `total_count` trials.

    Examples:
        >>> print(fnops.distributions.Binomial(10, probs=0.25).mean())
        2.5
    """

    total_count: Array

    _needs = (
        "`total_count` must be a whole number from 0, `probs` from 0 to 1, and `logits` not NaN"
    )

    def __init__(
        self,
        total_count: ArrayLike,
        *,
        logits: ArrayLike | None = None,
        probs: ArrayLike | None = None,
    ) -> None:
        self._keep(total_count=total_count, logits=logits, probs=probs)

    def log_prob(self, x: ArrayLike) -> Array:
        return binomial_log_prob(x, self.total_count, logits=self.logits, probs=self.probs)

    def _valid(self) -> Array:
        return super()._valid() & is_count(self.total_count)

    def _bounds(self) -> tuple[float, Array]:
        return 0.0, self.total_count

    def _outside(self, x: Array) -> Array:
        return super()._outside(x) | self._impossible(x, self.total_count - x)

    def _log_density(self, x: Array) -> Array:
        k, m, n, excess = self._tally(x)
        ways = stirling_remainder_of_count(n) - (
            stirling_remainder_of_count(k) + stirling_remainder_of_count(m)
        )
        return ways - self._deviance(k, m, n, excess)

    def _partials(self, x: Array) -> Partials:
        k, m, n, excess = self._tally(x)
        by_k, by_m = self._logs_of_next(x)
        by_k, by_m = by_k + log_minus_digamma(k + 1), by_m + log_minus_digamma(m + 1)
        by_n = by_m - log_minus_digamma(n + 1) - jnp.log1p(1 / (n + 1))
        return {"x": by_k - by_m, "total_count": by_n, **self._chance_slopes(k, m, excess)}

    def _sample(self, key: Array, shape: Shape) -> Array:
        p, q = self._chances()
        return draw_binomial(key, spread(key, self.total_count, shape), p, q)

    def _mean(self) -> Array:
        return self.total_count * self._chances()[0]

    def _variance(self) -> Array:
        return self._mean() * self._chances()[1]

    def _mode(self) -> Array:
        return jnp.minimum(jnp.floor((self.total_count + 1) * self._chances()[0]), self.total_count)

    def _cdf(self, x: Array) -> Array:
        k, m, _, excess = self._tally(x)
        return self._at_most(k, m, excess, m)

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array] | None:
        if (changes := self._chance_changes(other)) is None:
            return None
        k, m, n, excess = other._tally(y)
        dk, dn, one = (
            no_reassociate(x - y),
            no_reassociate(self.total_count - n),
            jnp.ones_like(changes[0]),
        )
        by_k, by_m = self._replace(total_count=n)._logs_of_next(y)
        return [  # The change of the counts, then of the chance.
            multiply_no_nan(dk, by_k),
            multiply_no_nan(dn - dk, by_m),
            lgamma_difference(n + dn + 1, n + 1, dn) - dn * jnp.log1p(1 / (n + 1)),
            -lgamma_difference(x + 1, k + 1, dk),
            -lgamma_difference(no_reassociate(self.total_count - x) + 1, m + 1, dn - dk),
            excess * (changes[1] - changes[0]),
            *(
                jnp.where(change > -0.5, -count * unit_deviance(1 + change, one, change), jnp.nan)
                for count, change in zip((k, m), changes, strict=True)
            ),
        ]

    def _kl(self, other: Self) -> Array:
        n = self.total_count
        value = multiply_no_nan(n, self._trial_divergence(other))
        return for_equal_counts("Binomial", n, other.total_count, value)

    def _tally(self, k: Array) -> tuple[Array, Array, Array, Array]:
        """Successes, failures, trials and `_excess`."""
        n = self.total_count
        return k, no_reassociate(n - k), n, self._excess(k, n - k, n)

    def _logs_of_next(self, x: Array) -> list[Array]:
        """`_log_shares` after one more success and one more failure."""
        (k, m, n, excess), (p, q) = self._tally(x), self._chances()
        return self._log_shares(k + 1, m + 1, n + 2, excess + (p - q))


def draw_binomial(key: Array, n: Array, p: Array, q: Array) -> Array:
    """Draws with the shape of `n`, for chances `p` and `q` that add up to 1."""
    n, p, q = lax.stop_gradient(unify_varying((n, p, q)))
    rare = jnp.minimum(p, q) + jnp.zeros_like(n)
    few, first, growth, hat = _methods(n, rare)
    counts = jnp.where(few, by_inversion(key, first, growth), hat.draw(key))
    rounded = (n - counts.astype(n.dtype)).astype(jnp.int32)  # Stops at the largest int32.
    return jnp.where(p > q, jnp.where(n < 2.0**31, n.astype(jnp.int32) - counts, rounded), counts)


def attempt_binomial(key: Array, tries: Array, n: Array, rare: Array) -> tuple[Array, Array]:
    """One attempt of `draw_binomial` for a chance of at most 1/2, and whether it is rejected."""
    few, first, growth, hat = _methods(n, rare + jnp.zeros_like(n))
    large, rejected = hat.attempt(key, tries)
    return jnp.where(few, by_inversion(key, first, growth), large), rejected & ~few


def _methods(n: Array, rare: Array) -> tuple[Array, Array, Callable[[int], Array], Hat]:
    """Which counts are few, the arguments of their inversion, and the hat for the others."""
    few = n * rare < FEW
    first, odds = jnp.exp(masked(few, n * jnp.log1p(-rare))), rare / (1 - rare)

    many = Binomial(jnp.where(few, 4 * FEW, n), probs=jnp.where(few, 0.5, rare))
    deviation = jnp.sqrt(many._variance())
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * many.probs
    log_height = jnp.log((2.83 + 5.1 / b) * deviation) + many._log_prob(many._mode())
    hat = Hat(many._mean() + 0.5, a, b, log_height, many._log_prob)
    return few, first, lambda k: odds * (n - k) / (k + 1), hat
