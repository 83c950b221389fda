"""The base class of all constraints."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter, widen_alike
from fnops._core.errors import ArgumentError, error_context
from fnops._core.node import STATIC, Node
from fnops._core.shapes import broadcast_shape, pad_rank
from fnops.bijectors import Bijector


class Constraint(Node):
    """A set of values. A subclass becomes a frozen dataclass and a pytree.

    To write your own, define `contains` and `bijector`. Set `event_ndims` if a value is a vector or
    a matrix.

    Examples:
        >>> class Negative(fnops.constraints.Constraint):
        ...     def contains(self, x):
        ...         return x < 0
        ...
        ...     def bijector(self):
        ...         b = fnops.bijectors
        ...         return b.Chain([b.Affine(0.0, -1.0), b.Exp()])
        >>> print(Negative().bijector().forward(0.0))
        -1.0
    """

    event_ndims: ClassVar[Any] = 0

    def contains(self, x: ArrayLike) -> Array:
        """Whether each value, of `event_ndims` last axes, is in the set."""
        raise NotImplementedError(f"{type(self).__name__} does not define `contains`")

    def bijector(self) -> Bijector:
        """A map from unconstrained reals onto the set. A set of integers has none, and raises."""
        raise NotImplementedError(f"{type(self).__name__} does not define `bijector`")

    # The methods below are private to fnops, whose distributions also call them.

    @property
    def _holds_integers(self) -> bool:
        return False

    def _constrain(self, u: Array) -> Array:
        """`bijector().forward(u)`, moved just inside where it would round to an edge."""
        return self.bijector().forward(u)

    def _rules_out(self, x: Array) -> Array:
        """Where data cannot be, edges being allowed. A bound that is NaN is not known."""
        return ~jnp.asarray(self.contains(x)) & ~_has_nan(self)

    def _extent(self) -> tuple[ArrayLike, ArrayLike]:
        """Bounds on every entry of a value."""
        return -jnp.inf, jnp.inf

    def _over_event(self, ndims: int) -> "Constraint":
        """The same set, with `ndims` more axes in one value."""
        return Entrywise(self, ndims) if ndims else self


class BuiltIn(Constraint):
    """A subclass defines `_contains`, which sees bounds and floats of one rank."""

    def contains(self, x: ArrayLike) -> Array:
        with error_context(f"{self!r}.contains"):
            x = parameter("x", x)
            if x.ndim < self.event_ndims:
                raise ArgumentError(f"`x` has shape {x.shape}; give it {self.event_ndims} axes")
            bounds = {name: jnp.shape(bound) for name, bound in vars(self).items()}
            broadcast_shape(x=x.shape[: x.ndim - self.event_ndims], **bounds)
            return _test(self, "_contains", x)

    def _rules_out(self, x: Array) -> Array:
        return _test(self, "_excludes", parameter("x", x))

    def _contains(self, x: Array) -> Array:
        raise NotImplementedError

    def _excludes(self, x: Array) -> Array:
        """The formula of `_rules_out`, for a set that has bounds or lacks its edge."""
        return ~self._contains(x)


class Entrywise(Constraint):
    """Arrays whose entries, over `ndims` last axes, are each in `constraint`."""

    constraint: Constraint
    ndims: int = dataclasses.field(metadata=STATIC)

    @property
    def event_ndims(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.constraint.event_ndims + self.ndims

    def contains(self, x: ArrayLike) -> Array:
        return jnp.all(self.constraint.contains(x), range(-self.ndims, 0))

    def bijector(self) -> Bijector:
        return self.constraint.bijector()

    @property
    def _holds_integers(self) -> bool:
        return self.constraint._holds_integers

    def _constrain(self, u: Array) -> Array:
        return self.constraint._constrain(u)

    def _rules_out(self, x: Array) -> Array:
        return self.constraint._rules_out(x)

    def _extent(self) -> tuple[ArrayLike, ArrayLike]:
        return self.constraint._extent()

    def __repr__(self) -> str:
        return repr(self.constraint)


def _has_nan(constraint: Constraint) -> Array:
    return jnp.array([jnp.isnan(x).any() for x in jax.tree.leaves(constraint)], bool).any()


@jax.jit(static_argnums=1)
def _test(constraint: BuiltIn, formula: str, x: Array) -> Array:
    if bounds := jax.tree.leaves(constraint):
        x, *bounds = widen_alike(x, *bounds)
        rank = max(x.ndim - constraint.event_ndims, *map(jnp.ndim, bounds))
        constraint = jax.tree.structure(constraint).unflatten(pad_rank(bounds, rank))
        x = pad_rank(x, rank + constraint.event_ndims)
    return getattr(constraint, formula)(x)
