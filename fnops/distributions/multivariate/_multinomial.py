"""The multinomial distribution."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops import constraints
from fnops._core.op import op
from fnops._core.shapes import pad_rank
from fnops._core.values import is_count, masked
from fnops._sharding.varying import unify_varying
from fnops._special.arithmetic import multiply_no_nan, safe_reciprocal
from fnops._special.exact import product_minus, two_sum
from fnops._special.exponentials import exp_parts, min_exponent, subtract_max
from fnops._special.logs import is_zero, log_and_deviance
from fnops._special.stirling import log_minus_digamma, stirling_remainder_of_count
from fnops._tuning.choice import tuned
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._gamma_terms import proportional_excess
from fnops.distributions._parameters import MAX_INT32
from fnops.distributions._rejection import broadcast_to_draws
from fnops.distributions.discrete._entropy_terms import require_equal_counts
from fnops.distributions.discrete._many_outcomes import CLASS_REQUIREMENTS, ManyOutcomes
from fnops.distributions.multivariate._gpu.splitting import all_nodes_at_once
from fnops.distributions.multivariate._splitting import Splits, node_by_node


class Multinomial(ManyOutcomes):
    """How often each class comes in `total_count` trials, along the last axis.

    Examples:
        >>> print(fnops.distributions.Multinomial(8, probs=[0.25, 0.75]).mean())
        [2. 6.]
    """

    total_count: Array

    _requirements = f"`total_count` must be a whole number from 0, {CLASS_REQUIREMENTS}"
    _masks_support = True

    def __init__(
        self,
        total_count: ArrayLike,
        *,
        logits: ArrayLike | None = None,
        probs: ArrayLike | None = None,
    ) -> None:
        self._set_parameters(total_count=total_count, logits=logits, probs=probs)

    def log_prob(self, x: ArrayLike) -> Array:
        return multinomial_log_prob(x, self.total_count, logits=self.logits, probs=self.probs)

    def _log_density(self, x: Array) -> Array:
        # This is `lgamma(n + 1) + sum(x * log(p) - lgamma(x + 1))`, in Loader's saddle-point form.
        n, weights = self.total_count, self._weights()
        factor = (n / weights.clipped.sum(-1))[..., None]  # It turns weights into expected counts.
        excess = product_minus(factor, weights.high, x) + factor * weights.low
        _, deviances = log_and_deviance(factor * weights.clipped, x, x, excess)
        terms = deviances + multiply_no_nan(x, weights.log_gain) + stirling_remainder_of_count(x)
        total = jnp.where(self._impossible(x), jnp.inf, terms).sum(-1)
        return jnp.where(self._wrong_total(x), -jnp.inf, stirling_remainder_of_count(n) - total)

    def _partials(self, x: Array) -> Partials:
        n, (weights, _, high, low) = self.total_count, self._weights()
        excess = proportional_excess(high, x, low)
        partials = {
            "x": self._log_probabilities() - jnp.log1p(x) + log_minus_digamma(x + 1),
            "total_count": jnp.log1p(n) - log_minus_digamma(n + 1),
            "logits": -excess,
        }
        at_zero = -x.sum(-1, keepdims=True) / weights.sum(-1, keepdims=True)
        return partials | {"probs": jnp.where(x == 0, at_zero, -excess * safe_reciprocal(weights))}

    @property
    def event_shape(self) -> Shape:
        return self._logits_or_probs.shape[-1:]

    def _valid(self) -> Array:
        return super()._valid() & is_count(self.total_count)

    def _outside(self, x: Array) -> Array:
        return self._wrong_total(x) | self._impossible(x).any(-1)

    def _support_constraint(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    def _sample(self, key: Array, shape: Shape) -> Array:
        trials = jnp.maximum(broadcast_to_draws(key, self.total_count, shape).astype(jnp.int32), 0)
        trials, probs = unify_varying((trials, lax.stop_gradient(self._probabilities())))
        classes = probs.shape[-1]
        if classes == 1:
            return trials[..., None]
        splits = Splits.of(key, jnp.moveaxis(pad_rank(probs, len(shape) + 1), -1, 0))
        counts = tuned(node_by_node, gpu=all_nodes_at_once)(splits, trials)
        # A `total_count` that int32 cannot hold is reported in every class.
        counts = jnp.where(trials[None] < MAX_INT32, counts[-classes:], MAX_INT32)
        return jnp.moveaxis(counts, 0, -1)

    def _mean(self) -> Array:
        return (
            jnp.broadcast_to(self.total_count, self.batch_shape)[..., None] * self._probabilities()
        )

    def _variance(self) -> Array:
        probs, is_argmax = self._probabilities(), self._argmax_mask()
        others = masked(~is_argmax, probs).sum(-1, keepdims=True)
        return self._mean() * jnp.where(is_argmax, others, 1 - probs)

    def _kl(self, other: Self) -> Array:
        n = self.total_count
        value = multiply_no_nan(n, self._kl_per_trial(other))
        return require_equal_counts("Multinomial", n, other.total_count, value)

    def _wrong_total(self, x: Array) -> Array:
        n, eps = self.total_count, jnp.finfo(x.dtype).eps
        tolerance = masked(n * eps > 2, 4 * eps * n)  # Large floats skip whole numbers.
        return jnp.abs(x.sum(-1) - n) > tolerance

    def _impossible(self, x: Array) -> Array:
        """Where a count is negative or fractional, or positive for a class of probability 0."""
        if self.probs is None:
            zero_probability = subtract_max(self.logits, self._max_logit()) == -jnp.inf
        else:
            zero_probability = is_zero(self.probs)
        return (x < 0) | (jnp.floor(x) < x) | (zero_probability & (x > 0))

    def _weights(self) -> "_Weights":
        if self.probs is not None:
            probs = self.probs
            return _Weights(probs, jnp.zeros_like(probs), probs, jnp.zeros_like(probs))
        shifted = subtract_max(self.logits, self._max_logit())
        shift_error = two_sum(self.logits, -self._max_logit())[1]
        clipped, (high, low) = jnp.maximum(shifted, min_exponent(shifted)), exp_parts(shifted)
        low += (high + low) * masked(jnp.isfinite(shift_error), shift_error)
        return _Weights(jnp.exp(clipped), clipped - shifted, high, low)


@op()
def multinomial_log_prob(
    x: ArrayLike,
    total_count: ArrayLike,
    *,
    logits: ArrayLike | None = None,
    probs: ArrayLike | None = None,
) -> Array:
    """`lgamma(n + 1) + sum(x * log(p) - lgamma(x + 1))` over the last axis.

    `x` holds whole numbers that add up to `n = total_count`, and `p` is `probs / sum(probs)` or
    `softmax(logits)`.

    Examples:
        >>> value = fnops.distributions.multinomial_log_prob([1, 1], 2, probs=[0.5, 0.5])
        >>> print(f"{value:.4f}")
        -0.6931
    """
    return Multinomial._eval_log_prob(x, total_count=total_count, logits=logits, probs=probs)


class _Weights(NamedTuple):
    """Unnormalized class probabilities. `high + low` holds them to more digits than one float."""

    clipped: Array  # The weights, clipped from below so that none underflows.
    log_gain: Array  # What the clip added to their logarithms.
    high: Array
    low: Array
