"""The supports that combinators make from those of their parts."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops import constraints
from fnops._core.dtypes import parameter
from fnops._core.promotion import promote
from fnops._core.shapes import same_rank
from fnops.bijectors import Bijector
from fnops.constraints import Constraint
from fnops.constraints._integers import NoBijectorError
from fnops.constraints._scalars import Bounded
from fnops.distributions._distribution import Distribution, is_built_in
from fnops.distributions._family import Family
from fnops.distributions._quantiles import extent, support_if_known
from fnops.distributions._unconstraining import support_of
from fnops.distributions.combinators._wrapper import Wrapper

_HAS_ATOMS = "{!r} has single values with a mass of their own, so it has no bijector"


class IntervalWithAtoms(Bounded):
    """An interval in which single values have a mass, and the others a density."""

    def bijector(self) -> Bijector:
        raise NoBijectorError(_HAS_ATOMS.format(self))

    def __repr__(self) -> str:
        return f"interval({self.low}, {self.high})"


class OrZero(Constraint):
    """0, and the values in `constraint`."""

    constraint: Constraint

    def contains(self, x: ArrayLike) -> Array:
        return jnp.logical_or(*same_rank(self.constraint.contains(x), parameter("x", x) == 0))

    def bijector(self) -> Bijector:
        raise NoBijectorError(_HAS_ATOMS.format(self))

    @property
    def _holds_integers(self) -> bool:
        return self.constraint._holds_integers

    def _rules_out(self, x: Array) -> Array:
        return jnp.logical_and(*same_rank(self.constraint._rules_out(x), parameter("x", x) != 0))

    def _extent(self) -> tuple[Array, Array]:
        low, high = self.constraint._extent()
        return jnp.minimum(low, 0), jnp.maximum(high, 0)

    def __repr__(self) -> str:
        return f"{self.constraint!r} or 0"


class AnythingWhereMasked(Constraint):
    """The values in `constraint` where `where` is true, and anything elsewhere."""

    constraint: Constraint
    where: Array  # It has the rank of the batch.

    @property
    def event_ndims(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.constraint.event_ndims

    def contains(self, x: ArrayLike) -> Array:
        return jnp.logical_or(*same_rank(jnp.asarray(self.constraint.contains(x)), ~self.where))

    def bijector(self) -> Bijector:
        return self.constraint.bijector()

    @property
    def _holds_integers(self) -> bool:
        return self.constraint._holds_integers

    def _constrain(self, u: Array) -> Array:
        return self.constraint._constrain(u)

    def _rules_out(self, x: Array) -> Array:
        x = parameter("x", x)
        batch_rank = max(x.ndim - self.event_ndims, self.where.ndim)
        x = jnp.expand_dims(x, range(batch_rank + self.event_ndims - x.ndim))
        ruled_out = self.constraint._rules_out(x)  # It may have an answer for each entry.
        where = jnp.expand_dims(self.where, range(batch_rank - self.where.ndim))
        return ruled_out & jnp.expand_dims(where, range(batch_rank, ruled_out.ndim))

    def _extent(self) -> tuple[ArrayLike, ArrayLike]:
        return self.constraint._extent()

    def __repr__(self) -> str:
        return f"{self.constraint!r} where not masked"


def is_count(d: Distribution) -> bool:
    """Whether all values are whole. Without a support, the dtype of the draws decides."""
    if (support := support_if_known(d)) is not None:
        return support._holds_integers
    try:
        draw = jax.eval_shape(lambda: d.sample(jax.random.key(0)))
    except NotImplementedError:
        return False
    return not jnp.issubdtype(draw.dtype, jnp.floating)


def interval_like(parts: Sequence[Distribution], low: ArrayLike, high: ArrayLike) -> Constraint:
    """The values between two bounds, of the kind that all of `parts` have."""
    if all(map(is_count, parts)):
        return constraints.integer_interval(low, high)
    if any(d._is_discrete for d in parts):
        return IntervalWithAtoms(parameter("low", low), parameter("high", high))
    return constraints.interval(low, high)


def inner_value(d: Distribution, dtype: Any) -> Array:
    """A constant within the bounds of `d`, to stand in for a value that must have no effect."""
    low, high = (jnp.asarray(bound, dtype) for bound in lax.stop_gradient(extent(d)))
    low, high = same_rank(low, high)
    one_sided = jnp.where(low > -jnp.inf, low + 1 + jnp.abs(low), high - 1 - jnp.abs(high))
    value = jnp.where(jnp.isinf(low) == jnp.isinf(high), low / 2 + high / 2, one_sided)
    value = jnp.where(jnp.isfinite(value), value, 0.5)
    return jnp.ceil(value) if is_count(d) else value


def shared_support(parts: Sequence[Distribution]) -> Constraint | None:
    """The support of all `parts`, if that is known to be one set for all of them."""
    supports = [support_of(d) for d in parts]
    structure = jax.tree.structure(supports[0])
    if any(jax.tree.structure(support) != structure for support in supports):
        return None
    bounds = {_fixed_bounds(d) for d in parts}
    have_same_bounds = len(bounds) == 1 and None not in bounds
    return supports[0] if have_same_bounds or not structure.num_leaves else None


def hull(parts: Sequence[Distribution], event_ndims: int, over_last_batch_axis: bool) -> Constraint:
    """The least interval that holds each entry of a value of any of `parts`."""
    lows, highs = zip(*promote(*(support_of(d)._extent() for d in parts)), strict=True)
    low, high = functools.reduce(jnp.minimum, lows), functools.reduce(jnp.maximum, highs)
    if over_last_batch_axis:
        axis = -event_ndims - 1
        low = low.min(axis) if low.ndim > event_ndims else low
        high = high.max(axis) if high.ndim > event_ndims else high
    return interval_like(parts, low, high)._over_event(event_ndims)


def _fixed_bounds(d: Distribution) -> tuple | None:
    """The bounds of a family, if they do not depend on its parameters."""
    if not is_built_in(d):
        return None
    if isinstance(d, Wrapper):
        return _fixed_bounds(d.distribution)
    if not isinstance(d, Family) or type(d)._support_constraint is not Family._support_constraint:
        return None
    return None if any(isinstance(bound, Array) for bound in d._bounds()) else d._bounds()
