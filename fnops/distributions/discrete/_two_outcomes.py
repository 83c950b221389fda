"""What the Bernoulli, binomial and negative binomial distributions share."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from fnops._core.values import masked
from fnops._special.arithmetic import multiply_no_nan, safe_reciprocal
from fnops._special.exact import no_reassociate, product_minus
from fnops._special.exponentials import exp_parts, min_exponent
from fnops._special.log_space import LogTails
from fnops._special.logistic import sigmoid, softplus
from fnops._special.logs import deviance, is_zero, log_and_deviance, log_quotient, safe_log
from fnops._special.tails import beta_log_tails, beta_tail
from fnops.distributions._cpu import divide
from fnops.distributions._family import Family, Partials
from fnops.distributions.discrete._entropy_terms import kl_term


class Trials(NamedTuple):
    """The outcomes of some trials."""

    k: Array  # The successes.
    m: Array  # The failures.
    n: Array  # `k + m`, as rounded.
    excess: Array  # `n * p - k`, without cancellation.


class TwoOutcomes(Family):
    """Trials that succeed with probability `p` and fail with probability `q = 1 - p`.

    `p` is given as `logits` or as `probs`. The methods call the number of successes `k`, that of
    failures `m`, and their sum `n`.
    """

    logits: Any
    probs: Any

    _integer_valued = True

    def _valid(self) -> Array:
        if self.probs is None:
            return ~jnp.isnan(self.logits)
        return (self.probs >= 0) & (self.probs <= 1)

    def _probabilities(self) -> tuple[Array, Array]:
        """`p` and `q`."""
        if self.probs is None:
            return sigmoid(self.logits), sigmoid(-self.logits)
        return self.probs, 1 - self.probs

    def _log_probabilities(self) -> tuple[Array, Array]:
        if self.probs is None:
            return -softplus(-self.logits), -softplus(self.logits)
        is_one, log_p = self.probs == 1, safe_log(self.probs)
        return log_p, jnp.where(is_one, -jnp.inf, jnp.log1p(-masked(~is_one, self.probs)))

    def _impossible(self, k: Array, m: Array) -> Array:
        """Where there are successes though `p` is 0, or failures though it is 1."""
        if self.probs is None:
            never, always = self.logits == -jnp.inf, self.logits == jnp.inf
        else:
            never, always = is_zero(self.probs), self.probs == 1
        return (never & (k > 0)) | (always & (m > 0))

    def _excess(self, k: Array, m: Array, n: Array, n_error: Array | float = 0.0) -> Array:
        """`(n + n_error) * p - k`: the expected successes minus the actual ones."""
        if self.probs is not None:
            return no_reassociate(product_minus(n, self.probs, k) + n_error * self.probs)
        success_is_likelier = self.logits > 0
        # The odds of the rarer outcome are `high + low`.
        high, low = exp_parts(jnp.where(success_is_likelier, -self.logits, self.logits))
        common, rare = jnp.where(success_is_likelier, k, m), jnp.where(success_is_likelier, m, k)
        excess = divide(product_minus(common, high, rare) + common * low, 1 + high + low)
        return jnp.where(success_is_likelier, -excess, excess)

    def _deviance(self, trials: Trials) -> Array:
        """`k * log(k / (n p)) + m * log(m / (n q))`. It must not be differentiated."""
        k, m, n, excess = trials
        if self.probs is None:
            # Beyond the clip a probability would underflow. There its logarithm equals the logit.
            limit = -min_exponent(self.logits)
            clipped = jnp.clip(self.logits, -limit, limit)
            p, q, beyond = sigmoid(clipped), sigmoid(-clipped), self.logits - clipped
            rest = multiply_no_nan(k, jnp.maximum(-beyond, 0))
            rest += multiply_no_nan(m, jnp.maximum(beyond, 0))
        else:
            (p, q), rest = self._probabilities(), 0
        return (
            log_and_deviance(n * p, k, k, excess)[1]
            + log_and_deviance(n * q, m, m, -excess)[1]
            + rest
        )

    def _probability_partials(self, trials: Trials) -> Partials:
        """The derivative of `k * log(p) + m * log(q)` in `logits` or in `probs`."""
        k, m, _, excess = trials
        if self.probs is None:
            return {"logits": -excess}
        inverse_p, inverse_q = map(safe_reciprocal, self._probabilities())
        one_sided = k * inverse_p - m * inverse_q
        return {"probs": jnp.where((k == 0) | (m == 0), one_sided, -excess * inverse_p * inverse_q)}

    def _log_expected_ratios(self, trials: Trials) -> list[Array]:
        """`log(n p / k)` and `log(n q / m)` for positive `k` and `m`."""
        k, m, n, excess = trials
        logs = []
        parts = zip((k, m), (excess, -excess), self._log_probabilities(), strict=True)
        for count, gap, log_probability in parts:
            is_close = jnp.abs(gap) < count / 2
            precise = jnp.log1p(masked(is_close, gap) / count)
            logs.append(jnp.where(is_close, precise, log_probability + log_quotient(n, count)))
        return logs

    def _relative_changes(self, other: Self) -> tuple[Array, Array] | None:
        """`p / other_p - 1` and `q / other_q - 1`, or None if only one of the two has `logits`."""
        p, q = self._probabilities()
        if self.probs is None and other.probs is None:
            change = self.logits - other.logits
            return q * jnp.expm1(change), p * jnp.expm1(-change)
        if self.probs is None or other.probs is None:
            return None
        return (p - other.probs) / other.probs, (other.probs - p) / (1 - other.probs)

    def _kl_per_trial(self, other: Self) -> Array:
        """The KL divergence of one trial."""
        if self.probs is not None and other.probs is not None:
            p, q = self.probs, other.probs
            return deviance(p, q) + deviance(1 - p, 1 - q, p - q)
        parts = (
            self._probabilities(),
            self._log_probabilities(),
            other._probabilities(),
            other._log_probabilities(),
        )
        first, second = map(kl_term, *parts)
        return first + second

    def _cdf_from_beta(self, trials: Trials, weight: Array) -> Array:
        """The CDF at `k`, which is the upper tail of Beta(k + 1, m) at `p`.

        `weight * p` times the mass at `k` must be the density of that beta's logit.
        """
        (k, m, _, excess), (p, q) = trials, self._probabilities()
        return beta_tail(k + 1, m, p, q, excess - q).survival(
            weight * p * jnp.exp(self._log_prob(k))
        )

    def _tails_from_beta(self, trials: Trials, weight: Array) -> LogTails:
        """The logs of `_cdf_from_beta` and of 1 minus it."""
        (k, m, _, excess), (p, q) = trials, self._probabilities()
        logs, log_mass = LogTails(*self._log_probabilities()), self._log_prob(k)
        densities = safe_log(weight) + logs.lower + log_mass, weight * p * jnp.exp(log_mass)
        return beta_log_tails(k + 1, m, (p, q), logs, excess - q, *densities).mirrored()
