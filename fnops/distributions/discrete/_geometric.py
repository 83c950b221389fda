"""The geometric distribution."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_above_zero
from fnops._special.arithmetic import multiply_no_nan, safe_reciprocal
from fnops._special.exact import two_sum
from fnops._special.log_space import LogTails, tails_of_hazard
from fnops._special.logs import log_quotient, safe_log
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import uniform
from fnops.distributions._parameters import MAX_INT32
from fnops.distributions.discrete._two_outcomes import Trials, TwoOutcomes

_BLOCK = 2**12  # The sampler draws a count's quotient and remainder by this.
_RARE = 1e-18  # Below this `p`, `-log(1 - p)` equals `p` in every dtype.


class Geometric(TwoOutcomes):
    """The number of failures before the first success. SciPy's `geom` counts the success too.

    Examples:
        >>> print(fnops.distributions.Geometric(probs=0.25).mean())
        3.0
    """

    _requirements = "`probs` must be above 0 and at most 1, and `logits` above -inf"

    def __init__(self, *, logits: ArrayLike | None = None, probs: ArrayLike | None = None) -> None:
        self._set_parameters(logits=logits, probs=probs)

    def log_prob(self, x: ArrayLike) -> Array:
        return geometric_log_prob(x, logits=self.logits, probs=self.probs)

    def _log_density(self, x: Array) -> Array:
        log_p, log_q = self._log_probabilities()
        return log_p + multiply_no_nan(x, log_q)

    def _partials(self, x: Array) -> Partials:
        one = jnp.ones_like(x)
        n, n_error = two_sum(x, one)
        trials = Trials(one, x, n, self._excess(one, x, n, n_error))
        return {"x": self._log_probabilities()[1], **self._probability_partials(trials)}

    def _valid(self) -> Array:
        if self.probs is None:
            return self.logits > -jnp.inf
        return is_above_zero(self.probs) & (self.probs <= 1)

    def _bounds(self) -> tuple[float, None]:
        return 0.0, None

    def _outside(self, x: Array) -> Array:
        return super()._outside(x) | self._impossible(jnp.zeros_like(x), x)

    def _sample(self, key: Array, shape: Shape) -> Array:
        # One float cannot choose fairly among millions of counts. The number of whole blocks is
        # geometric too, and is independent of the remainder, which is a truncated geometric.
        u, v = (uniform(key, shape, self._dtype) for key in jax.random.split(key))
        log_q = lax.stop_gradient(self._log_probabilities()[1])
        blocks = jnp.floor(jnp.abs(u.flipped().log() / (_BLOCK * log_q)))
        below = v.value * -jnp.expm1(_BLOCK * log_q)
        above = v.complement + v.value * jnp.exp(_BLOCK * log_q)
        remainder = jnp.minimum(
            log_quotient(above, jnp.ones_like(above), -below) / log_q, _BLOCK - 1
        )
        count = blocks.astype(jnp.int32) * _BLOCK + remainder.astype(jnp.int32)
        return jnp.where(blocks < 2.0**31 / _BLOCK, count, MAX_INT32)

    def _mean(self) -> Array:
        if self.probs is None:
            return jnp.exp(-self.logits)
        return (1 - self.probs) * safe_reciprocal(self.probs)

    def _variance(self) -> Array:
        return self._mean() * (1 + self._mean())

    def _mode(self) -> int:
        return 0

    def _entropy(self) -> Array:
        (p, q), (log_p, log_q) = self._probabilities(), self._log_probabilities()
        return jnp.where(p < _RARE, 1, -multiply_no_nan(q, log_q) * safe_reciprocal(p)) - log_p

    def _cdf(self, x: Array) -> Array:
        return -jnp.expm1(self._tails(x).upper)

    def _tails(self, x: Array) -> LogTails:
        log_p, log_q = self._log_probabilities()
        log_rate = jnp.where(self._probabilities()[0] < _RARE, log_p, safe_log(-log_q))
        return tails_of_hazard(-multiply_no_nan(x + 1, log_q), jnp.log1p(x) + log_rate)

    def _quantile(self, log_cdf: Array, log_survival: Array) -> Array:
        trials = jnp.abs(log_survival / self._log_probabilities()[1])
        return lax.stop_gradient(jnp.maximum(jnp.ceil(trials) - 1, 0))

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array] | None:
        if (changes := self._relative_changes(other)) is None:
            return None
        log_p, log_q = (jnp.where(c > -0.5, jnp.log1p(c), jnp.nan) for c in changes)
        from_count = multiply_no_nan(x - y, self._log_probabilities()[1])
        return [from_count, log_p, multiply_no_nan(y, log_q)]

    def _kl(self, other: Self) -> Array:
        return (1 + self._mean()) * self._kl_per_trial(other)


@op()
def geometric_log_prob(
    x: ArrayLike, *, logits: ArrayLike | None = None, probs: ArrayLike | None = None
) -> Array:
    """`log(p) + x * log(1 - p)`, for whole `x` from 0. `p` is `probs` or `sigmoid(logits)`.

    Examples:
        >>> value = fnops.distributions.geometric_log_prob(1e9, probs=1e-9)
        >>> print(f"{value:.4f}")
        -21.7233
    """
    return Geometric._eval_log_prob(x, logits=logits, probs=probs)
