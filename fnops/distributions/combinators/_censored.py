"""A distribution whose draws are clipped to two bounds."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.errors import error_context
from fnops._core.promotion import promote
from fnops._core.values import masked
from fnops._special.log_space import LogTails, limits_like
from fnops.constraints import Constraint, integer_interval
from fnops.distributions._distribution import Distribution, Shape
from fnops.distributions._events import add_log_probs
from fnops.distributions._quantiles import extent
from fnops.distributions.combinators._batches import sample_batch
from fnops.distributions.combinators._modified import (
    BetweenBounds,
    as_count,
    before,
    stand_in_where,
)
from fnops.distributions.combinators._supports import IntervalWithAtoms, is_count


class Censored(BetweenBounds):
    """A draw from `distribution`, clipped to the range from `low` to `high`.

    A value at a bound has the mass at and beyond it, and a value between them has its density.
    `distribution` is scalar and has a `cdf`. For survival data, `high` is the time of censoring,
    and infinite for a subject whose event was seen.

    Examples:
        >>> from fnops.distributions import Censored, Exponential
        >>> times, is_censored = jnp.array([3.0, 3.0]), jnp.array([False, True])
        >>> survival = Censored(Exponential(2.0), high=jnp.where(is_censored, times, jnp.inf))
        >>> print(survival.log_prob(times).round(2))
        [-5.31 -6.  ]
    """

    def __init__(
        self, distribution: Distribution, low: ArrayLike = -math.inf, high: ArrayLike = math.inf
    ) -> None:
        with error_context("Censored"):
            self._set_fields(distribution, low=low, high=high)

    def _log_prob(self, x: Array) -> Array:
        d, (low, high) = self.distribution, self._inner_bounds()
        at_low, at_high, outside = x == low, x == high, (x < low) | (x > high) | jnp.isinf(x)
        at_bound = (at_low | at_high) & ~outside
        tails = d._log_tails(stand_in_where(~at_bound, d, jnp.where(at_low, low, before(d, high))))
        log_mass = masked(low < high, jnp.where(at_low, tails.lower, tails.upper))
        log_density = d.log_prob(stand_in_where(at_bound | outside, d, x))
        log_prob = jnp.where(at_bound, log_mass, log_density)
        return add_log_probs([jnp.where(outside, -jnp.inf, 0), log_prob])

    def _tails(self, x: Array) -> LogTails:
        d, (low, high) = self.distribution, self._inner_bounds()
        beyond = (x < low) | (x >= high)
        tails = d._log_tails(stand_in_where(beyond, d, x))
        return limits_like(tails, x < low).where(beyond, tails)

    def _quantile(self, tails: LogTails) -> Array:
        return self._clip(self.distribution._inverse_tails(*tails))

    def _sample(self, key: Array, sample_shape: Shape) -> Array:
        draws = sample_batch(self.distribution, self.batch_shape, key, sample_shape)
        clipped = self._evaluate("sample", Censored._clip, draws)
        if jnp.issubdtype(draws.dtype, jnp.floating):
            return clipped
        # A float cannot hold every count, and -1 marks invalid parameters.
        is_kept = (clipped == draws.astype(clipped.dtype)) | (draws == -1)
        return jnp.where(is_kept, draws, as_count(clipped))

    def _clip(self, x: Array) -> Array:
        x, low, high = promote(x, *self._inner_bounds())
        return jnp.where(x < low, low, jnp.where(x > high, high, x))

    def _support_constraint(self) -> Constraint:
        low, high = (self._clip(jnp.asarray(bound)) for bound in extent(self.distribution))
        return (integer_interval if is_count(self.distribution) else IntervalWithAtoms)(low, high)

    @property
    def _is_discrete(self) -> bool:
        return True
