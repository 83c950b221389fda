"""A distribution, given that its draw lies between two bounds."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import widen_alike
from fnops._core.errors import error_context
from fnops._core.promotion import promote
from fnops._core.values import masked, nan_unless
from fnops._special.log_space import LogTails, limits_like, log_add, log_divide
from fnops.constraints import Constraint
from fnops.distributions._distribution import Distribution, Shape, is_built_in
from fnops.distributions._events import add_log_probs
from fnops.distributions._noise import uniform
from fnops.distributions._quantiles import extent, holds_integers
from fnops.distributions.combinators._expanded import with_copied_parameters
from fnops.distributions.combinators._interval_mass import Cut, log_mass_between
from fnops.distributions.combinators._modified import BetweenBounds, before, stand_in_where
from fnops.distributions.combinators._restricted import restricted_log_prob
from fnops.distributions.combinators._supports import interval_like, is_count
from fnops.distributions.continuous._normal import Normal
from fnops.distributions.continuous._truncated_normal import TruncatedNormal


class Truncated(BetweenBounds):
    """`distribution`, given that the draw is from `low` to `high`, both included.

    `distribution` is scalar and has a `cdf`. It may be discrete. Draws come from the inverse of the
    CDF, and a continuous one has gradients in the parameters and the bounds.

    Examples:
        >>> from fnops.distributions import Poisson, Truncated
        >>> at_least_one = Truncated(Poisson(2.0), low=1)
        >>> print(f"{at_least_one.log_prob(1):.4f}", at_least_one.log_prob(0))
        -1.1614 -inf
    """

    def __init__(
        self, distribution: Distribution, low: ArrayLike = -math.inf, high: ArrayLike = math.inf
    ) -> None:
        with error_context("Truncated"):
            self._set_fields(distribution, low=low, high=high)
        # This is no field, so a transform drops it. It only saves the work for an absent bound.
        self._set(_absent=(_is_constant(low, -math.inf), _is_constant(high, math.inf)))

    def _log_prob(self, x: Array) -> Array:
        if normal := self._as_truncated_normal():
            return normal.log_prob(x)
        outside = (x < self.low) | (x > self.high)
        log_prob = self.distribution.log_prob(stand_in_where(outside, self.distribution, x))
        return add_log_probs([jnp.where(outside, -jnp.inf, 0), log_prob, -self._log_mass()])

    def _tails(self, x: Array) -> LogTails:
        if normal := self._as_truncated_normal():
            return normal._log_tails(x)
        d, (start, end) = self.distribution, self._cuts()
        x = jnp.floor(x) if is_count(d) else x
        below, above = x <= start.x, x >= end.x
        here, log_mass = self._cut_at(x), self._log_mass()
        lower = jnp.where(below, -jnp.inf, log_mass_between(d, start, here))
        upper = jnp.where(above, -jnp.inf, log_mass_between(d, here, end))
        is_lower = below | (~above & (lower < upper))
        log_tail = add_log_probs([jnp.where(is_lower, lower, upper), -log_mass])
        return LogTails.of_one(is_lower, log_tail)

    def _quantile(self, tails: LogTails) -> Array:
        if normal := self._as_truncated_normal():
            return normal._inverse_tails(*tails)
        d, (start, end), log_mass = self.distribution, self._cuts(), self._log_mass()
        lower = log_add(start.tails.lower, tails.lower + log_mass)
        upper = log_add(end.tails.upper, tails.upper + log_mass)
        x = d._inverse_tails(*LogTails(lower, upper).from_smaller())
        if is_count(d) or d._is_discrete:
            return x
        bound, sign = start.where(tails.is_lower_half, end), jnp.where(tails.is_lower_half, 1, -1)
        return _refine_near_bound(d, x, bound, sign.astype(x.dtype), tails.smaller + log_mass)

    def _sample(self, key: Array, sample_shape: Shape) -> Array:
        if normal := self._as_truncated_normal():
            return normal.sample(key, sample_shape)
        dtype = widen_alike(*jax.tree.leaves(self))[0].dtype
        u = uniform(key, sample_shape + self.batch_shape, dtype)
        draws = self._evaluate("sample", Truncated._extended_quantile, u.log(), u.flipped().log())
        return jnp.clip(draws, jnp.finfo(dtype).min, jnp.finfo(dtype).max)

    def mean(self) -> Array:
        return (self._as_truncated_normal() or super()).mean()

    def variance(self) -> Array:
        return (self._as_truncated_normal() or super()).variance()

    def mode(self) -> Array:
        return (self._as_truncated_normal() or super()).mode()

    def entropy(self) -> Array:
        return (self._as_truncated_normal() or super()).entropy()

    def _support_constraint(self) -> Constraint:
        low, high, *own = promote(*self._inner_bounds(), *extent(self.distribution))
        # Where a bound equals the distribution's own, that one moves the edge.
        low, high = jnp.where(low <= own[0], own[0], low), jnp.where(high >= own[1], own[1], high)
        return interval_like([self.distribution], low, high)

    def _unconstrained_log_prob(self, u: Array) -> Array | None:
        if self._is_discrete or self._as_truncated_normal():
            return None
        return self._evaluate("log_prob", Truncated._log_prob_of_unconstrained, u)

    def _log_prob_of_unconstrained(self, u: Array) -> Array:
        log_prob = restricted_log_prob(self.distribution, self._support_constraint(), u)
        return add_log_probs([log_prob, -self._log_mass()])

    @property
    def _is_discrete(self) -> bool:
        return self.distribution._is_discrete or holds_integers(self.distribution)

    @property
    def _is_smooth_scalar(self) -> bool:
        return is_built_in(self) and self.distribution._is_smooth_scalar

    @property
    def _known_while_tracing(self) -> tuple[tuple[str, Any], ...]:
        return (("_absent", vars(self).get("_absent", (False, False))),)

    def _as_truncated_normal(self) -> TruncatedNormal | None:
        """The family that keeps its digits at any distance, and that has the statistics."""
        if type(d := with_copied_parameters(self.distribution)) is not Normal:
            return None
        return TruncatedNormal(d.loc, d.scale, self.low, self.high)

    def _cuts(self) -> tuple[Cut, Cut]:
        """The draws that are kept lie above the first, and at most at the second."""
        low, high = self._inner_bounds()
        both = self._cut_at(jnp.stack(jnp.broadcast_arrays(before(self.distribution, low), high)))
        return jax.tree.map(lambda x: x[0], both), jax.tree.map(lambda x: x[1], both)

    def _cut_at(self, x: Array) -> Cut:
        # A user's `cdf` need not hold outside the support, nor have a gradient at infinity.
        d = self.distribution
        first, last = (jnp.asarray(bound, x.dtype) for bound in extent(d))
        x, first, last = promote(x, before(d, first), last)
        below, beyond = x <= first, (x <= first) | (x >= last)
        tails = d._log_tails(stand_in_where(beyond, d, x))
        return Cut(x, limits_like(tails, below).where(beyond, tails))

    def _log_mass(self) -> Array:
        d, (no_low, no_high) = self.distribution, vars(self)["_absent"]
        if no_high and is_built_in(d):
            log_mass = d.log_survival(before(d, self.low))
        elif no_low and is_built_in(d):
            log_mass = d.log_cdf(self.high)
        else:
            log_mass = log_mass_between(d, *self._cuts())
        is_empty, message = log_mass == -jnp.inf, "Truncated: no mass lies from `low` to `high`"
        return nan_unless(~is_empty, jnp.where(is_empty, 1, log_mass), message)


def _is_constant(bound: ArrayLike, value: float) -> bool:
    return isinstance(bound, float) and bound == value


def _refine_near_bound(
    d: Distribution, x: Array, bound: Cut, sign: Array, log_mass: Array
) -> Array:
    """Corrects an `x` whose mass from the bound was too small to change the tail there.

    Such an `x` is the bound plus that mass over the density halfway, where the density is flat.
    """
    limit = float(jnp.finfo(x.dtype).eps) ** (1 / 3)
    is_near = log_divide(log_mass, bound.tails.smaller) < math.log(limit)
    start = stand_in_where(~is_near, d, bound.x)

    def distance(log_density: Array, wanted: Array) -> Array:
        return masked(wanted, sign * jnp.exp(masked(wanted, log_mass - log_density)))

    at_start = d.log_prob(start)
    is_near &= jnp.isfinite(jnp.exp(log_mass - at_start))
    halfway = d.log_prob(start + distance(at_start, is_near) / 2)
    is_near &= jnp.abs(halfway - at_start) < limit
    return jnp.where(is_near, start + distance(halfway, is_near), x)
