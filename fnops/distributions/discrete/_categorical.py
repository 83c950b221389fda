"""The categorical distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import masked
from fnops._special.exact import double_difference
from fnops._special.logs import log_quotient
from fnops.distributions._distribution import Shape
from fnops.distributions._noise import gumbel
from fnops.distributions.discrete._many_outcomes import VALID_CHANCES, ManyOutcomes
from fnops.distributions.discrete._masses import entropy_of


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
    return Categorical._evaluate(x, logits=logits, probs=probs)


class Categorical(ManyOutcomes):
    """A class number from 0, with a chance for each along the last axis of `logits` or `probs`.

    Examples:
        >>> print(fnops.distributions.Categorical(logits=[0.0, 2.0, 1.0]).mode())
        1
    """

    _needs = VALID_CHANCES

    def __init__(self, *, logits: ArrayLike | None = None, probs: ArrayLike | None = None) -> None:
        self._keep(logits=logits, probs=probs)

    def log_prob(self, x: ArrayLike) -> Array:
        return categorical_log_prob(x, logits=self.logits, probs=self.probs)

    def _bounds(self) -> tuple[float, float]:
        return 0.0, self._given.shape[-1] - 1.0

    def _log_prob(self, x: Array) -> Array:
        value = _pick(self._log_chances(), x) + masked(jnp.isnan(x), lax.stop_gradient(x))
        return jnp.where(self._outside(x) | (value == -jnp.inf), -jnp.inf, value)

    def _sample(self, key: Array, shape: Shape) -> Array:
        logits = self._log_chances()
        noise = gumbel(key, (*shape, logits.shape[-1]), logits.dtype)
        return jnp.argmax(logits + noise, -1)

    def _mean(self) -> Array:
        return (self._chances() * self._ids().astype(self._dtype)).sum(-1)

    def _variance(self) -> Array:
        offsets = self._ids().astype(self._dtype) - self._mean()[..., None]
        return (self._chances() * offsets * offsets).sum(-1)

    def _mode(self) -> Array:
        return jnp.argmax(self._given, -1)

    def _entropy(self) -> Array:
        return entropy_of(self._chances(), self._log_chances()).sum(-1)

    def _cdf(self, x: Array) -> Array:
        return _pick(jnp.minimum(jnp.cumsum(self._chances(), -1), 1), x) + 0 * x

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array] | None:
        ours, theirs = self._given, other._given
        if (self.probs is None) != (other.probs is None) or ours.shape[-1] != theirs.shape[-1]:
            return None
        if self.probs is not None:
            totals = log_quotient(theirs.sum(-1), ours.sum(-1), (theirs - ours).sum(-1))
            return [log_quotient(_pick(ours, x), _pick(theirs, y)), totals]
        # Both sets of logits are measured from the class that leads in `other`.
        our_lead, their_lead = (masked(other._leads(), z).sum(-1) for z in (ours, theirs))
        changes = double_difference(ours, our_lead[..., None], theirs, their_lead[..., None])
        unused = (ours == -jnp.inf) & (theirs == -jnp.inf)
        growth = masked(~unused, other._chances() * jnp.expm1(changes)).sum(-1)
        return [
            double_difference(_pick(ours, x), our_lead, _pick(theirs, y), their_lead),
            jnp.where(growth > -0.5, -jnp.log1p(growth), jnp.nan),
        ]

    def _kl(self, other: Self) -> Array:
        if (ours := self._given.shape[-1]) != (theirs := other._given.shape[-1]):
            raise ArgumentError(f"`p` has {ours} classes and `q` {theirs}; pass equally many")
        return self._trial_divergence(other)


def _pick(table: Array, x: Array) -> Array:
    """The entries of class `x`, or of the nearest class."""
    ids = jnp.clip(lax.stop_gradient(x).astype(jnp.int32), 0, table.shape[-1] - 1)
    ids = jnp.expand_dims(ids, range(ids.ndim, table.ndim))
    return jnp.take_along_axis(table, ids, -1, mode="promise_in_bounds")[..., 0]
