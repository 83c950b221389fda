"""What the categorical and multinomial distributions share."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.values import is_positive, masked
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.exponentials import subtract_max
from fnops._special.logs import log_quotient
from fnops.distributions._family import Family
from fnops.distributions.discrete._entropy_terms import kl_term

CLASS_REQUIREMENTS = (
    "`probs` must be at least 0 and not all 0, and `logits` neither NaN nor all -inf"
)


class ManyOutcomes(Family):
    """Trials that each pick a class. The classes lie along the last axis of `logits` or `probs`."""

    logits: Any
    probs: Any

    _integer_valued = True
    _parameter_ndims: ClassVar = {"logits": 1, "probs": 1}

    def _valid(self) -> Array:
        if self.probs is None:
            return ~jnp.isnan(self.logits).any(-1) & (self.logits > -jnp.inf).any(-1)
        return (self.probs >= 0).all(-1) & is_positive(self.probs.sum(-1))

    @property
    def _logits_or_probs(self) -> Array:
        """Whichever of `logits` and `probs` is in use."""
        return self.logits if self.probs is None else self.probs

    def _class_ids(self) -> Array:
        """The class numbers, at the rank of the parameter."""
        shape = (1,) * (self._logits_or_probs.ndim - 1) + self._logits_or_probs.shape[-1:]
        return lax.broadcasted_iota(jnp.int32, shape, len(shape) - 1)

    def _max_logit(self) -> Array:
        return lax.stop_gradient(self.logits).max(-1, keepdims=True)

    def _argmax_mask(self) -> Array:
        """True for the first of the likeliest classes."""
        return self._class_ids() == jnp.argmax(self._logits_or_probs, -1, keepdims=True).astype(
            jnp.int32
        )

    def _probabilities(self) -> Array:
        if self.probs is None:
            return jnp.exp(self._log_probabilities())
        return self.probs * safe_reciprocal(self.probs.sum(-1, keepdims=True))

    def _log_probabilities(self) -> Array:
        """`log_softmax(logits)` or `log(probs / sum(probs))`.

        The likeliest class is left out of the sum, so that a probability near 1 keeps its digits.
        """
        is_argmax = self._argmax_mask()
        if self.probs is not None:
            total = self.probs.sum(-1, keepdims=True)
            others = masked(~is_argmax, self.probs).sum(-1, keepdims=True)
            return log_quotient(
                self.probs, total, jnp.where(is_argmax, -others, self.probs - total)
            )
        shifted = subtract_max(self.logits, self._max_logit())
        shifted = masked(~is_argmax, shifted - masked(is_argmax, shifted).sum(-1, keepdims=True))
        return shifted - jnp.log1p(masked(~is_argmax, jnp.exp(shifted)).sum(-1, keepdims=True))

    def _kl_per_trial(self, other: Self) -> Array:
        """The KL divergence of one trial."""
        parts = (
            self._probabilities(),
            self._log_probabilities(),
            other._probabilities(),
            other._log_probabilities(),
        )
        return kl_term(*parts).sum(-1)
