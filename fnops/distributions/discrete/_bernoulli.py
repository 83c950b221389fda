"""The Bernoulli distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._special.arithmetic import multiply_no_nan, safe_reciprocal
from fnops._special.log_space import LogTails
from fnops._special.logistic import sigmoid, softplus
from fnops._special.logs import is_zero, log_and_deviance, log_quotient
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import uniform
from fnops.distributions.discrete._entropy_terms import entropy_term
from fnops.distributions.discrete._two_outcomes import TwoOutcomes


class Bernoulli(TwoOutcomes):
    """One trial, which gives 1 with probability `probs` or `sigmoid(logits)`, and otherwise 0.

    Examples:
        >>> print(fnops.distributions.Bernoulli(probs=0.25).variance())
        0.1875
    """

    _requirements = "`probs` must be from 0 to 1, and `logits` not NaN"
    _masks_support = True

    def __init__(self, *, logits: ArrayLike | None = None, probs: ArrayLike | None = None) -> None:
        self._set_parameters(logits=logits, probs=probs)

    def log_prob(self, x: ArrayLike) -> Array:
        return bernoulli_log_prob(x, logits=self.logits, probs=self.probs)

    def _log_density(self, x: Array) -> Array:
        otherwise = jnp.where(jnp.isnan(x), x, -jnp.inf)
        if self.probs is None:
            return jnp.where((x == 0) | (x == 1), -softplus((1 - 2 * x) * self.logits), otherwise)
        if self.probs.shape == x.shape:  # Selecting first saves one logarithm for each entry.
            probability, gap = (
                jnp.where(x == 1, *self._probabilities()),
                (1 - 2 * x) * (x - self.probs),
            )
            log, _ = log_and_deviance(
                probability, jnp.ones((), x.dtype), jnp.ones((), x.dtype), gap
            )
            return jnp.where(((x == 0) | (x == 1)) & ~is_zero(probability), log, otherwise)
        failure = jnp.where(x == 0, jnp.log1p(-self.probs), otherwise)
        return jnp.where(x == 1, jnp.log(self.probs), failure)

    def _partials(self, x: Array) -> Partials:
        (log_p, log_q), sign = self._log_probabilities(), 2 * x - 1
        if self.probs is None:
            return {"x": self.logits, "logits": sign * sigmoid(-sign * self.logits)}
        return {
            "x": log_p - log_q,
            "probs": sign * safe_reciprocal(jnp.where(x == 1, *self._probabilities())),
        }

    def _bounds(self) -> tuple[float, float]:
        return 0.0, 1.0

    def _outside(self, x: Array) -> Array:
        return (jnp.abs(x * (1 - x)) > 0) | self._impossible(x, 1 - x)

    def _sample(self, key: Array, shape: Shape) -> Array:
        u, (p, q) = uniform(key, shape, self._dtype), self._probabilities()
        return jnp.where(p < q, u.value < p, u.complement > q).astype(jnp.int32)

    def _mean(self) -> Array:
        return self._probabilities()[0]

    def _variance(self) -> Array:
        return jnp.multiply(*self._probabilities())

    def _mode(self) -> Array:
        return self.logits > 0 if self.probs is None else self.probs > 0.5

    def _entropy(self) -> Array:
        return jnp.add(*map(entropy_term, self._probabilities(), self._log_probabilities()))

    def _cdf(self, x: Array) -> Array:
        return self._probabilities()[1] + 0 * x  # `0 * x` propagates NaN.

    def _tails(self, x: Array) -> LogTails:
        log_p, log_q = self._log_probabilities()
        return LogTails(log_q + 0 * x, log_p + 0 * x)

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array] | None:
        if (changes := self._relative_changes(other)) is None:
            return None
        change = jnp.where(y == 1, *changes)
        logit = self.logits
        if logit is None:
            logit = log_quotient(self.probs, 1 - self.probs, 2 * self.probs - 1)
        return [multiply_no_nan(x - y, logit), jnp.where(change > -0.5, jnp.log1p(change), jnp.nan)]

    def _kl(self, other: Self) -> Array:
        return self._kl_per_trial(other)


@op()
def bernoulli_log_prob(
    x: ArrayLike, *, logits: ArrayLike | None = None, probs: ArrayLike | None = None
) -> Array:
    """`log(p)` where `x` is 1 and `log(1 - p)` where it is 0. `p` is `probs` or `sigmoid(logits)`.

    Examples:
        >>> value = fnops.distributions.bernoulli_log_prob(1, logits=-200.0)
        >>> print(f"{value:.4f}")
        -200.0000
    """
    return Bernoulli._eval_log_prob(x, logits=logits, probs=probs)
