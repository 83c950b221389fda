"""A distribution with extra mass at 0."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.autodiff.nondifferentiable import nondifferentiable_zeros
from fnops._core.errors import ArgumentError, error_context
from fnops._core.values import masked, nan_unless
from fnops._special.arithmetic import multiply_no_nan
from fnops._special.exponentials import min_exponent
from fnops._special.log_space import LogTails, complement_of_log, log_add, log_complement
from fnops.constraints import Constraint
from fnops.constraints._integers import NonnegativeInteger
from fnops.distributions._distribution import Distribution, Shape
from fnops.distributions._events import add_log_probs
from fnops.distributions._unconstraining import support_of
from fnops.distributions.combinators._batches import sample_batch
from fnops.distributions.combinators._interval_mass import Cut, log_mass_by_difference
from fnops.distributions.combinators._modified import Modified, before, stand_in_where
from fnops.distributions.combinators._supports import OrZero, is_count
from fnops.distributions.discrete._bernoulli import Bernoulli

_NO_GRADIENT = (
    "ZeroInflated.sample: draws have no gradient in `logits` or `probs`; sum over both outcomes "
    "with their weights, or pass that argument through `jax.lax.stop_gradient`"
)


class ZeroInflated(Modified):
    """0 with probability `probs` or `sigmoid(logits)`, and otherwise a draw from `distribution`.

    For a count, the mass at 0 is the sum of both ways to get there. For a continuous
    `distribution`, `log_prob(0)` is the log of the extra mass alone, as in a hurdle model.

    Examples:
        >>> from fnops.distributions import Poisson, ZeroInflated
        >>> visits = ZeroInflated(Poisson(4.0), probs=0.25)
        >>> print(visits.mean(), f"{jnp.exp(visits.log_prob(0)):.4f}")
        3.0 0.2637
    """

    logits: Any
    probs: Any

    def __init__(
        self,
        distribution: Distribution,
        *,
        logits: ArrayLike | None = None,
        probs: ArrayLike | None = None,
    ) -> None:
        with error_context("ZeroInflated"):
            if (logits is None) == (probs is None):
                which = "neither" if logits is None else "both"
                raise ArgumentError(f"got {which} of `logits` and `probs`; pass exactly one")
            given: Any = {"probs": probs} if logits is None else {"logits": logits}
            self._set(logits=None, probs=None)._set_fields(distribution, **given)

    def _log_prob(self, x: Array) -> Array:
        d, zero = self.distribution, jnp.zeros((1,) * x.ndim, x.dtype)
        if is_count(d):
            log_prob = own_zero = d.log_prob(x)
        else:
            log_prob = d.log_prob(stand_in_where(x == 0, d, x))
            own_zero = jnp.where(jnp.isnan(log_prob), log_prob, -jnp.inf)
            if d._is_discrete:  # It has atoms, and 0 may be one.
                cuts = (Cut(x, d._log_tails(x)) for x in (before(d, zero), zero))
                own_zero = log_mass_by_difference(*cuts)
        return self._with_extra_mass(x == 0, jnp.where(x == 0, own_zero, log_prob))

    def _tails(self, x: Array) -> LogTails:
        lower, upper = self.distribution._log_tails(x)
        return LogTails(self._with_extra_mass(x >= 0, lower), self._with_extra_mass(x < 0, upper))

    def _with_extra_mass(self, where: Array, log_own: Array) -> Array:
        """`log(p + q * exp(log_own))`, and without `p` where the mask is false."""
        (p, q), (log_p, log_q) = self._gate._probabilities(), self._gate._log_probabilities()
        log_scaled = add_log_probs([log_q, log_own])
        rest = q * complement_of_log(masked(where, log_own))
        # A `p` of 0 adds nothing, but it has a derivative, which its log has lost.
        inverse = jnp.exp(-jnp.maximum(masked(where, log_scaled), min_exponent(log_scaled)))
        at_zero = masked((log_p == -jnp.inf) & (log_scaled > -jnp.inf), p * inverse)
        total = jnp.where(rest < 0.5, log_complement(rest), log_add(log_p, log_scaled) + at_zero)
        return jnp.where(where, add_log_probs([total]), log_scaled)

    def _quantile(self, tails: LogTails) -> Array:
        d, log_q = self.distribution, self._gate._log_probabilities()[1]
        zero = jnp.zeros((1,) * log_q.ndim, log_q.dtype)
        at_zero = d._log_tails(jnp.stack([before(d, zero), zero]))
        lower, upper = tails.lower - log_q, tails.upper - log_q
        is_negative, is_positive = lower < at_zero.lower[0], upper < at_zero.upper[1]
        log_tail = jnp.where(is_negative, lower, jnp.where(is_positive, upper, -1))
        x = d._inverse_tails(*LogTails.of_one(is_negative, log_tail))
        return masked(is_negative | is_positive | jnp.isnan(x), x)

    def _sample(self, key: Array, sample_shape: Shape) -> Array:
        gate_key, draw_key = jax.random.split(key)
        gate = sample_batch(self._gate, self.batch_shape, gate_key, sample_shape)
        draws = sample_batch(self.distribution, self.batch_shape, draw_key, sample_shape)
        if jnp.issubdtype(draws.dtype, jnp.integer):
            return jnp.where(gate < 0, -1, masked(gate == 0, draws))
        (parameter,) = self._parameters.values()
        zeros = nondifferentiable_zeros(parameter, _NO_GRADIENT).astype(draws.dtype)
        draws = jnp.where(gate < 0, jnp.nan, masked((gate == 0) | jnp.isnan(draws), draws))
        return draws + jnp.broadcast_to(zeros, draws.shape)

    def mean(self) -> Array:
        return self._evaluate("mean", ZeroInflated._scaled, self.distribution.mean())

    def variance(self) -> Array:
        moments = self.distribution.mean(), self.distribution.variance()
        return self._evaluate("variance", ZeroInflated._total_variance, *moments)

    def _scaled(self, statistic: Array) -> Array:
        return multiply_no_nan(*jnp.broadcast_arrays(self._gate._probabilities()[1], statistic))

    def _total_variance(self, mean: Array, variance: Array) -> Array:
        p = self._gate._probabilities()[0]
        return self._scaled(variance + multiply_no_nan(*jnp.broadcast_arrays(p, mean * mean)))

    def _nan_if_invalid(self, value: Array) -> Array:
        return nan_unless(self._gate._valid(), value, f"ZeroInflated: {Bernoulli._requirements}")

    def _support_constraint(self) -> Constraint:
        support = support_of(self.distribution)
        return support if isinstance(support, NonnegativeInteger) else OrZero(support)

    @property
    def _is_discrete(self) -> bool:
        return True

    @property
    def _gate(self) -> Bernoulli:
        """It gives 1 for an extra zero."""
        return Bernoulli(logits=self.logits, probs=self.probs)
