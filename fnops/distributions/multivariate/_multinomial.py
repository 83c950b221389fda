"""The multinomial distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.shapes import pad_rank
from fnops._core.values import is_count, masked
from fnops._sharding.varying import unify_varying
from fnops._special.exact import product_minus, two_sum
from fnops._special.exponentials import exp_parts, min_exponent, subtract_max
from fnops._special.logs import is_zero, log_and_deviance
from fnops._special.products import multiply_no_nan
from fnops._special.quotients import safe_reciprocal
from fnops._special.stirling import log_minus_digamma, stirling_remainder_of_count
from fnops._tuning.choice import tuned
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._gamma_terms import excesses
from fnops.distributions._sampling import spread
from fnops.distributions.discrete._many_outcomes import VALID_CHANCES, ManyOutcomes
from fnops.distributions.discrete._masses import for_equal_counts
from fnops.distributions.multivariate._gpu.splitting import all_nodes_at_once
from fnops.distributions.multivariate._splitting import Splits, node_by_node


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
    return Multinomial._evaluate(x, total_count=total_count, logits=logits, probs=probs)


class Multinomial(ManyOutcomes):
    """How often each class comes in `total_count` trials, along the last axis.

    Examples:
        >>> print(fnops.distributions.Multinomial(8, probs=[0.25, 0.75]).mean())
        [2. 6.]
    """

    total_count: Array

    _needs = f"`total_count` must be a whole number from 0, {VALID_CHANCES}"

    def __init__(
        self,
        total_count: ArrayLike,
        *,
        logits: ArrayLike | None = None,
        probs: ArrayLike | None = None,
    ) -> None:
        self._keep(total_count=total_count, logits=logits, probs=probs)

    def log_prob(self, x: ArrayLike) -> Array:
        return multinomial_log_prob(x, self.total_count, logits=self.logits, probs=self.probs)

    @property
    def event_shape(self) -> Shape:
        return self._given.shape[-1:]

    def _valid(self) -> Array:
        return super()._valid() & is_count(self.total_count)

    def _outside(self, x: Array) -> Array:
        return self._miscounted(x) | self._impossible(x).any(-1)

    def _value(self, x: Array) -> Array:
        n, (weights, beyond, high, low) = self.total_count, self._weights()
        factor = (n / weights.sum(-1))[..., None]
        excess = (
            product_minus(factor, high, x) + factor * low
        )  # As `excesses`, less a common rounding.
        terms = log_and_deviance(factor * weights, x, x, excess)[1] + multiply_no_nan(x, beyond)
        terms += stirling_remainder_of_count(x)
        total = jnp.where(self._impossible(x), jnp.inf, terms).sum(-1)
        return jnp.where(self._miscounted(x), -jnp.inf, stirling_remainder_of_count(n) - total)

    def _partials(self, x: Array) -> Partials:
        n, (weights, _, high, low) = self.total_count, self._weights()
        excess = excesses(high, x, low)
        by_x = self._log_chances() - jnp.log1p(x) + log_minus_digamma(x + 1)
        slopes = {
            "x": by_x,
            "total_count": jnp.log1p(n) - log_minus_digamma(n + 1),
            "logits": -excess,
        }
        unseen = -x.sum(-1, keepdims=True) / weights.sum(-1, keepdims=True)
        return slopes | {"probs": jnp.where(x == 0, unseen, -excess * safe_reciprocal(weights))}

    def _sample(self, key: Array, shape: Shape) -> Array:
        trials = jnp.maximum(spread(key, self.total_count, shape).astype(jnp.int32), 0)
        trials, chances = unify_varying((trials, lax.stop_gradient(self._chances())))
        classes = chances.shape[-1]
        if classes == 1:
            return trials[..., None]
        splits = Splits.of(key, jnp.moveaxis(pad_rank(chances, len(shape) + 1), -1, 0))
        counts = tuned(node_by_node, gpu=all_nodes_at_once)(splits, trials)
        # Trials that int32 cannot hold have become its largest number, which marks every class.
        return jnp.moveaxis(
            jnp.where(trials[None] < 2**31 - 1, counts[-classes:], 2**31 - 1), 0, -1
        )

    def _mean(self) -> Array:
        return jnp.broadcast_to(self.total_count, self.batch_shape)[..., None] * self._chances()

    def _variance(self) -> Array:
        chances, leads = self._chances(), self._leads()
        others = masked(~leads, chances).sum(-1, keepdims=True)
        return self._mean() * jnp.where(leads, others, 1 - chances)

    def _kl(self, other: Self) -> Array:
        n = self.total_count
        value = multiply_no_nan(n, self._trial_divergence(other))
        return for_equal_counts("Multinomial", n, other.total_count, value)

    def _miscounted(self, x: Array) -> Array:
        n, eps = self.total_count, jnp.finfo(x.dtype).eps
        rounding = masked(n * eps > 2, 4 * eps * n)  # Where floats skip whole numbers.
        return jnp.abs(x.sum(-1) - n) > rounding

    def _impossible(self, x: Array) -> Array:
        if self.probs is None:
            never = subtract_max(self.logits, self._top()) == -jnp.inf
        else:
            never = is_zero(self.probs)
        return (x < 0) | (jnp.floor(x) < x) | (never & (x > 0))

    def _weights(self) -> tuple[Array, Array, Array, Array]:
        """Weights kept from underflow, what that adds to their logs, and the true ones in parts."""
        if self.probs is not None:
            return self.probs, jnp.zeros_like(self.probs), self.probs, jnp.zeros_like(self.probs)
        shifted = subtract_max(self.logits, self._top())
        lost = two_sum(self.logits, -self._top())[1]
        clipped, (high, low) = jnp.maximum(shifted, min_exponent(shifted)), exp_parts(shifted)
        low += (high + low) * masked(jnp.isfinite(lost), lost)
        return jnp.exp(clipped), clipped - shifted, high, low
