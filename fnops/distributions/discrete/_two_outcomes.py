"""Families of trials that succeed or fail, with a chance given as `logits` or as `probs`."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from fnops._core.values import masked
from fnops._special.exact import no_reassociate, product_minus
from fnops._special.exponentials import exp_parts, min_exponent
from fnops._special.logistic import sigmoid, softplus
from fnops._special.logs import deviance, is_zero, log_and_deviance, log_quotient
from fnops._special.products import multiply_no_nan
from fnops._special.quotients import safe_log, safe_reciprocal
from fnops._special.tails import beta_tail
from fnops._tuning.hints import keep_fused
from fnops.distributions._family import Family, Partials
from fnops.distributions.discrete._masses import divergence_term


class TwoOutcomes(Family):
    """Methods take `k` successes and `m` failures, and `n = k + m` as rounded."""

    logits: Any
    probs: Any

    _counts = True

    def _valid(self) -> Array:
        if self.probs is None:
            return ~jnp.isnan(self.logits)
        return (self.probs >= 0) & (self.probs <= 1)

    def _chances(self) -> tuple[Array, Array]:
        """The chances `p` of a success and `q` of a failure."""
        if self.probs is None:
            return sigmoid(self.logits), sigmoid(-self.logits)
        return self.probs, 1 - self.probs

    def _log_chances(self) -> tuple[Array, Array]:
        if self.probs is None:
            return -softplus(-self.logits), -softplus(self.logits)
        sure = self.probs == 1
        return safe_log(self.probs), jnp.where(
            sure, -jnp.inf, jnp.log1p(-masked(~sure, self.probs))
        )

    def _impossible(self, k: Array, m: Array) -> Array:
        if self.probs is None:
            never, always = self.logits == -jnp.inf, self.logits == jnp.inf
        else:
            never, always = is_zero(self.probs), self.probs == 1
        return (never & (k > 0)) | (always & (m > 0))

    def _excess(self, k: Array, m: Array, n: Array, lost: Array | float = 0.0) -> Array:
        """`(n + lost) * p - k`, the expected successes less the actual ones."""
        if self.probs is not None:
            return no_reassociate(product_minus(n, self.probs, k) + lost * self.probs)
        likely = self.logits > 0
        high, low = exp_parts(jnp.where(likely, -self.logits, self.logits))
        common, rare = jnp.where(likely, k, m), jnp.where(likely, m, k)
        excess = keep_fused((product_minus(common, high, rare) + common * low) / (1 + high + low))
        return jnp.where(likely, -excess, excess)

    def _deviance(self, k: Array, m: Array, n: Array, excess: Array) -> Array:
        """`k * log(k / (n p)) + m * log(m / (n q))`, without derivatives."""
        if self.probs is None:
            # Beyond the clip, a chance would underflow, and its logarithm is the logit.
            limit = -min_exponent(self.logits)
            clipped = jnp.clip(self.logits, -limit, limit)
            p, q, beyond = sigmoid(clipped), sigmoid(-clipped), self.logits - clipped
            rest = multiply_no_nan(k, jnp.maximum(-beyond, 0)) + multiply_no_nan(
                m, jnp.maximum(beyond, 0)
            )
        else:
            (p, q), rest = self._chances(), 0
        return (
            log_and_deviance(n * p, k, k, excess)[1]
            + log_and_deviance(n * q, m, m, -excess)[1]
            + rest
        )

    def _chance_slopes(self, k: Array, m: Array, excess: Array) -> Partials:
        """The derivative of `k * log(p) + m * log(q)` in the form that is in use."""
        if self.probs is None:
            return {"logits": -excess}
        over_p, over_q = map(safe_reciprocal, self._chances())
        one_sided = k * over_p - m * over_q
        return {"probs": jnp.where((k == 0) | (m == 0), one_sided, -excess * over_p * over_q)}

    def _log_shares(self, k: Array, m: Array, n: Array, excess: Array) -> list[Array]:
        """`log(n p / k)` and `log(n q / m)` for positive numbers, with `excess = n p - k`."""
        logs = []
        parts = zip((k, m), (excess, -excess), self._log_chances(), strict=True)
        for count, gap, log_chance in parts:
            near = jnp.abs(gap) < count / 2
            precise = jnp.log1p(masked(near, gap) / count)
            logs.append(jnp.where(near, precise, log_chance + log_quotient(n, count)))
        return logs

    def _chance_changes(self, other: Self) -> tuple[Array, Array] | None:
        """By what share `p` and `q` exceed those of `other`, if both are in one form."""
        p, q = self._chances()
        if self.probs is None and other.probs is None:
            change = self.logits - other.logits
            return q * jnp.expm1(change), p * jnp.expm1(-change)
        if self.probs is None or other.probs is None:
            return None
        return (p - other.probs) / other.probs, (other.probs - p) / (1 - other.probs)

    def _trial_divergence(self, other: Self) -> Array:
        """The KL divergence of one trial."""
        if self.probs is not None and other.probs is not None:
            p, q = self.probs, other.probs
            return deviance(p, q) + deviance(1 - p, 1 - q, p - q)
        parts = self._chances(), self._log_chances(), other._chances(), other._log_chances()
        first, second = map(divergence_term, *parts)
        return first + second

    def _at_most(self, k: Array, m: Array, excess: Array, weight: Array) -> Array:
        """The CDF at `k`, which is the upper tail of Beta(k + 1, m) at `p`."""
        p, q = self._chances()
        return beta_tail(k + 1, m, p, q, excess - q).above(weight * p * jnp.exp(self._log_prob(k)))
