"""The categorical distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import masked
from fnops._special.exact import double_difference
from fnops._special.log_space import LogTails, log_add
from fnops._special.logs import log_quotient
from fnops.distributions._distribution import Shape
from fnops.distributions._noise import gumbel
from fnops.distributions.discrete._entropy_terms import entropy_term
from fnops.distributions.discrete._many_outcomes import CLASS_REQUIREMENTS, ManyOutcomes


class Categorical(ManyOutcomes):
    """A class number from 0, with probabilities along the last axis of `logits` or `probs`.

    Examples:
        >>> print(fnops.distributions.Categorical(logits=[0.0, 2.0, 1.0]).mode())
        1
    """

    _requirements = CLASS_REQUIREMENTS

    def __init__(self, *, logits: ArrayLike | None = None, probs: ArrayLike | None = None) -> None:
        self._set_parameters(logits=logits, probs=probs)

    def log_prob(self, x: ArrayLike) -> Array:
        return categorical_log_prob(x, logits=self.logits, probs=self.probs)

    def _log_prob(self, x: Array) -> Array:
        # JAX differentiates this precisely, so it needs no `_partials`. A NaN in `x` propagates.
        value = _take_class(self._log_probabilities(), x) + masked(
            jnp.isnan(x), lax.stop_gradient(x)
        )
        return jnp.where(self._outside(x) | (value == -jnp.inf), -jnp.inf, value)

    def _bounds(self) -> tuple[float, float]:
        return 0.0, self._logits_or_probs.shape[-1] - 1.0

    def _sample(self, key: Array, shape: Shape) -> Array:
        logits = self._log_probabilities()
        noise = gumbel(key, (*shape, logits.shape[-1]), logits.dtype)
        return jnp.argmax(logits + noise, -1)

    def _mean(self) -> Array:
        return (self._probabilities() * self._class_ids().astype(self._dtype)).sum(-1)

    def _variance(self) -> Array:
        offsets = self._class_ids().astype(self._dtype) - self._mean()[..., None]
        return (self._probabilities() * offsets * offsets).sum(-1)

    def _mode(self) -> Array:
        return jnp.argmax(self._logits_or_probs, -1)

    def _entropy(self) -> Array:
        return entropy_term(self._probabilities(), self._log_probabilities()).sum(-1)

    def _cdf(self, x: Array) -> Array:
        return _take_class(jnp.minimum(jnp.cumsum(self._probabilities(), -1), 1), x) + 0 * x

    def _tails(self, x: Array) -> LogTails:
        values = self._log_probabilities() if self.probs is None else self.probs
        add, axis = log_add if self.probs is None else jnp.add, values.ndim - 1
        lower = _take_class(lax.associative_scan(add, values, axis=axis), x) + 0 * x
        upper = (
            _take_class(lax.associative_scan(add, values, reverse=True, axis=axis), x + 1) + 0 * x
        )
        if self.probs is None:
            return LogTails(lower, upper).from_smaller()
        total = lower + upper
        return LogTails(log_quotient(lower, total, -upper), log_quotient(upper, total, -lower))

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array] | None:
        ours, theirs = self._logits_or_probs, other._logits_or_probs
        if (self.probs is None) != (other.probs is None) or ours.shape[-1] != theirs.shape[-1]:
            return None
        if self.probs is not None:
            log_normalizers = log_quotient(theirs.sum(-1), ours.sum(-1), (theirs - ours).sum(-1))
            return [log_quotient(_take_class(ours, x), _take_class(theirs, y)), log_normalizers]
        # Both sets of logits are taken relative to the likeliest class of `other`.
        our_base, their_base = (masked(other._argmax_mask(), z).sum(-1) for z in (ours, theirs))
        changes = double_difference(ours, our_base[..., None], theirs, their_base[..., None])
        unused = (ours == -jnp.inf) & (theirs == -jnp.inf)
        normalizer_change = masked(~unused, other._probabilities() * jnp.expm1(changes)).sum(-1)
        return [
            double_difference(_take_class(ours, x), our_base, _take_class(theirs, y), their_base),
            jnp.where(normalizer_change > -0.5, -jnp.log1p(normalizer_change), jnp.nan),
        ]

    def _kl(self, other: Self) -> Array:
        if (ours := self._logits_or_probs.shape[-1]) != (
            theirs := other._logits_or_probs.shape[-1]
        ):
            raise ArgumentError(f"`p` has {ours} classes and `q` {theirs}; pass equally many")
        return self._kl_per_trial(other)


@op()
def categorical_log_prob(
    x: ArrayLike, *, logits: ArrayLike | None = None, probs: ArrayLike | None = None
) -> Array:
    """`log(p[..., x])`, where `p` is `probs / sum(probs)` or `softmax(logits)` over the last axis.

    `x` holds class numbers from 0, and broadcasts against the other axes.

    Examples:
        >>> value = fnops.distributions.categorical_log_prob(1, probs=[1.0, 3.0])
        >>> print(f"{value:.4f}")
        -0.2877
    """
    return Categorical._eval_log_prob(x, logits=logits, probs=probs)


def _take_class(table: Array, x: Array) -> Array:
    """`table[..., x]`, with `x` clipped to the classes that exist."""
    ids = jnp.clip(lax.stop_gradient(x).astype(jnp.int32), 0, table.shape[-1] - 1)
    ids = jnp.expand_dims(ids, range(ids.ndim, table.ndim))
    return jnp.take_along_axis(table, ids, -1, mode="promise_in_bounds")[..., 0]
