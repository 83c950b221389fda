"""The Concrete, or Gumbel-softmax, distribution (arXiv:1611.00712 and arXiv:1611.01144)."""

import functools
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops import bijectors, constraints
from fnops._core.errors import error_context
from fnops._core.keys import checked_key
from fnops._core.op import op
from fnops._core.values import is_positive, masked
from fnops._sharding.explicit import with_auto_axes
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.exact import double_difference
from fnops._special.logs import is_zero, log_quotient, safe_log
from fnops.distributions._arguments import checked_sample_shape
from fnops.distributions._distribution import SampleShape, Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import gumbel
from fnops.distributions._parameters import promote_families
from fnops.distributions.discrete._many_outcomes import CLASS_REQUIREMENTS, ManyOutcomes
from fnops.distributions.multivariate._shares import apply_unconstrained, is_not_whole, widen_shares


class RelaxedOneHotCategorical(ManyOutcomes):
    """`softmax((logits + noise) / temperature)` for Gumbel noise: a one-hot draw with gradients.

    A class of probability 0 always gets the share 0, and the density is that of the other classes.
    At a low temperature, shares underflow and are returned as the smallest normal number. Their
    `log_prob` is then finite but too low, so use `sample_and_log_prob`, which scores the logs.

    Examples:
        >>> d = fnops.distributions.RelaxedOneHotCategorical(0.01, logits=[0.0, 30.0, 0.0])
        >>> print(d.sample(jax.random.key(0)).round(4))
        [0. 1. 0.]
    """

    temperature: Array

    _requirements = f"`temperature` must be finite and above 0, {CLASS_REQUIREMENTS}"
    _integer_valued = False
    _masks_support = True
    _pads_scalars = True

    def __init__(
        self,
        temperature: ArrayLike,
        *,
        logits: ArrayLike | None = None,
        probs: ArrayLike | None = None,
    ) -> None:
        self._set_parameters(temperature=temperature, logits=logits, probs=probs)

    def log_prob(self, x: ArrayLike) -> Array:
        return relaxed_one_hot_categorical_log_prob(
            x, self.temperature, logits=self.logits, probs=self.probs
        )

    def sample_and_log_prob(
        self, key: Array, sample_shape: SampleShape = ()
    ) -> tuple[Array, Array]:
        with error_context(f"{type(self).__name__}.sample_and_log_prob"):
            return _sample_and_log_prob(self, checked_key(key), checked_sample_shape(sample_shape))

    def _log_density(self, x: Array) -> Array:
        logs, zeros = self._relative_logs(x)
        log_shares = logs + safe_log(x.max(-1, keepdims=True) / x.sum(-1, keepdims=True))
        scores = self._scores(logs)
        # The score of a share of 0 is infinite, and so is the only one in the softmax's sum.
        log_total = jnp.where(zeros.any(-1), masked(zeros, scores).sum(-1), self._log_sum(scores))
        terms = scores - log_total[..., None] - log_shares
        value = self._constant() + masked(self._is_possible(), terms).sum(-1)
        # Near one zero the density goes with its `_edge_power`. Near several, it may have no limit.
        power, count = self._edge_power(), zeros.sum(-1)
        limit = jnp.where(power > 0, -jnp.inf, jnp.where((power < 0) | (count > 1), jnp.inf, 0))
        value = jnp.where(count > 0, value + limit.astype(x.dtype), value)
        return jnp.where(self._outside(x), -jnp.inf, value)

    def _partials(self, x: Array) -> Partials:
        (logs, zeros), possible = self._relative_logs(x), self._is_possible()
        temperature, count = self.temperature[..., None], self._class_count()[..., None]
        scores, on_edge = self._scores(logs), zeros.any(-1, keepdims=True)
        leading = jnp.where(on_edge, zeros, possible)
        weights = masked(leading, jnp.exp(masked(leading, scores - _peak(scores, leading))))
        by_score = masked(possible, 1 - count * weights / weights.sum(-1, keepdims=True))

        by_x = count / x.sum(-1, keepdims=True) - (temperature * by_score + 1) * safe_reciprocal(x)
        # With a power of 0, the next term of the softmax's sum sets the slope at a share of 0.
        power = self._edge_power()[..., None]
        other = masked(possible & ~zeros, scores).sum(-1, keepdims=True)
        next_term = jnp.exp(masked(zeros & (power == 0) & (count == 2), other - scores))
        at_zero = jnp.where(power > 0, jnp.inf, -jnp.inf).astype(x.dtype)
        at_zero = jnp.where((power == 0) & (count == 2), 2 - 2 * next_term, at_zero)

        by_temperature = (count - 1) / temperature - (by_score * logs).sum(-1, keepdims=True)
        partials = {
            "x": masked(possible, jnp.where(zeros, at_zero, by_x)),
            "temperature": jnp.where(on_edge, -jnp.inf, by_temperature)[..., 0],
        }
        if self.probs is None:
            return partials | {"logits": by_score}
        return partials | {"probs": by_score * safe_reciprocal(self.probs)}

    def _unconstrained_log_prob(self, u: Array) -> Array:
        formula = RelaxedOneHotCategorical._log_density_of_reals
        return apply_unconstrained(formula, self, u, self.event_shape[0] - 1)

    def _log_density_of_reals(self, u: Array) -> Array:
        # The log-det is the sum of the log-shares, which cancels that in the density.
        logs = bijectors.Simplex()._log_forward(u)
        scores = self._scores(logs - lax.stop_gradient(logs).max(-1, keepdims=True))
        return jnp.where(self._is_possible().all(-1), self._log_density_of_logs(scores), -jnp.inf)

    def _log_density_of_logs(self, scores: Array) -> Array:
        """The log-density plus the sum of the log-shares."""
        log_softmax = scores - self._log_sum(scores)[..., None]
        return self._constant() + masked(self._is_possible(), log_softmax).sum(-1)

    @property
    def event_shape(self) -> Shape:
        return self._logits_or_probs.shape[-1:]

    def _prepare_value(self, x: ArrayLike) -> ArrayLike:
        return widen_shares(x)

    def _valid(self) -> Array:
        return super()._valid() & is_positive(self.temperature)

    def _outside(self, x: Array) -> Array:
        is_wrong = (x < 0) | (~self._is_possible() & (x >= jnp.finfo(x.dtype).tiny))
        return is_not_whole(jnp.abs(x).sum(-1)) | is_wrong.any(-1)

    def _support_constraint(self) -> constraints.Constraint:
        return constraints.simplex

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self._draw(key, shape)[0]

    def _draw(self, key: Array, shape: Shape) -> tuple[Array, Array]:
        """Draws and their log-probs."""
        noise, possible = gumbel(key, shape + self.event_shape, self._dtype), self._is_possible()
        noisy = masked(possible, self._log_probabilities()) + noise
        logs = masked(possible, noisy - _peak(noisy, possible)) / self.temperature[..., None]
        weights = masked(possible, jnp.exp(logs))
        total = weights.sum(-1, keepdims=True)
        shares = masked(possible, jnp.maximum(weights / total, jnp.finfo(self._dtype).tiny))
        # Up to a constant, the scores of a draw are its noise, negated.
        log_shares = masked(possible, logs - jnp.log(total))
        return shares, self._log_density_of_logs(-noise) - log_shares.sum(-1)

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array] | None:
        if (self.probs is None) != (other.probs is None) or self.event_shape != other.event_shape:
            return None
        possible, count = other._is_possible(), other._class_count()
        moves = masked(possible, log_quotient(x, y))
        if self.probs is None:
            ours, theirs = (
                masked(other._argmax_mask(), d.logits).sum(-1, keepdims=True) for d in (self, other)
            )
            changes = double_difference(self.logits, ours, other.logits, theirs)
        else:
            changes = log_quotient(self.probs, other.probs)
        changes -= (self.temperature - other.temperature)[..., None] * self._relative_logs(x)[0]
        changes = masked(possible, changes - other.temperature[..., None] * moves)
        # The scores' changes are taken from their mean, since the softmax ignores a constant.
        scores = other._scores(other._relative_logs(y)[0])
        weights = masked(possible, jnp.exp(scores - other._log_sum(scores)[..., None]))
        changes = masked(possible, changes - (weights * changes).sum(-1, keepdims=True))
        is_small = (self._is_possible() == possible).all(-1) & (jnp.abs(changes) < 1).all(-1)
        return [
            (count - 1) * log_quotient(self.temperature, other.temperature),
            jnp.where(is_small, changes.sum(-1), jnp.nan),
            -count * jnp.log1p((weights * jnp.expm1(changes)).sum(-1)),
            count * log_quotient(x.sum(-1), y.sum(-1), (x - y).sum(-1)) - moves.sum(-1),
        ]

    def _is_possible(self) -> Array:
        """Which classes have a probability above 0."""
        return self._log_probabilities() != -jnp.inf

    def _class_count(self) -> Array:
        return self._is_possible().sum(-1).astype(self._dtype)

    def _constant(self) -> Array:
        count = self._class_count()
        log_factorial = masked(count > 2, lax.lgamma(count))  # XLA's `lgamma(1)` is not exactly 0.
        return log_factorial + (count - 1) * safe_log(self.temperature)

    def _edge_power(self) -> Array:
        return self.temperature * (self._class_count() - 1) - 1

    def _relative_logs(self, x: Array) -> tuple[Array, Array]:
        """`log(x / max(x))`, or 0 for a share of 0, and where a possible class has such a share.

        Nearly equal shares so keep their differences, which a high temperature multiplies.
        """
        logs = log_quotient(x, lax.stop_gradient(x).max(-1, keepdims=True))
        return masked(~is_zero(x), logs), is_zero(x) & self._is_possible()

    def _scores(self, logs: Array) -> Array:
        """`log(p) - temperature * log(x)`, up to a constant."""
        log_p = masked(self._is_possible(), self._log_probabilities())
        return log_p - self.temperature[..., None] * logs

    def _log_sum(self, scores: Array) -> Array:
        """`logsumexp` over the possible classes."""
        possible = self._is_possible()
        peak = _peak(scores, possible)
        return peak[..., 0] + jnp.log(jnp.exp(jnp.where(possible, scores - peak, -jnp.inf)).sum(-1))


@op()
def relaxed_one_hot_categorical_log_prob(
    x: ArrayLike,
    temperature: ArrayLike,
    *,
    logits: ArrayLike | None = None,
    probs: ArrayLike | None = None,
) -> Array:
    """`lgamma(K) + (K - 1) log(t) + sum(log_softmax(log(p) - t log(x)) - log(x))` over K classes.

    `t` is `temperature`, and `p` is `probs / sum(probs)` or `softmax(logits)`. This is the density
    of the first `K - 1` shares. As for a Dirichlet, `x` must not be negative, must sum to 1 within
    1e-4, and is taken as `x / sum(x)`. A class of probability 0 is left out, and needs the share 0.

    Examples:
        >>> from fnops.distributions import relaxed_one_hot_categorical_log_prob as log_prob
        >>> print(f"{log_prob([0.5, 0.5], 2.0, probs=[1.0, 3.0]):.4f}")
        0.4055
    """
    return RelaxedOneHotCategorical._eval_log_prob(
        x, temperature=temperature, logits=logits, probs=probs
    )


@functools.partial(jax.jit, static_argnums=2)
def _sample_and_log_prob(
    family: RelaxedOneHotCategorical, key: Array, sample_shape: Shape
) -> tuple[Array, Array]:
    shape = sample_shape + family.batch_shape
    (family,), _ = promote_families([family], [], len(shape))
    return with_auto_axes(
        lambda d, key: tuple(map(d._nan_if_invalid, d._draw(key, shape))),
        lambda d, _: (d._batch_zeros(),) * 2,
        family,
        key,
    )


def _peak(x: Array, where: Array) -> Array:
    """The largest of `x` along the last axis, where the mask is true, as a constant."""
    return jnp.where(where, lax.stop_gradient(x), -jnp.inf).max(-1, keepdims=True)
