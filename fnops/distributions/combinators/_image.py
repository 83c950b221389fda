"""The support of a `Transformed`."""

import dataclasses

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter
from fnops._core.errors import ArgumentError, error_context
from fnops._core.node import STATIC
from fnops._core.promotion import promote
from fnops._core.shapes import pad_rank, same_rank
from fnops.bijectors import Bijector, Chain
from fnops.bijectors._composed import added_ndims
from fnops.bijectors._paths import forward_path, forward_to_ends, inverse_path
from fnops.constraints import Constraint
from fnops.distributions.combinators._simplify import fuse_links


class Image(Constraint):
    """The values of `mapping.forward(x)`, for events `x` of `base_ndims` axes in `base`."""

    base: Constraint
    mapping: Bijector
    base_ndims: int = dataclasses.field(metadata=STATIC)
    batch_ndims: int = dataclasses.field(metadata=STATIC)

    @property
    def event_ndims(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.base_ndims + added_ndims(self.mapping)

    def contains(self, x: ArrayLike) -> Array:
        with error_context("support.contains"):
            x = parameter("x", x)
            if x.ndim < self.event_ndims:
                raise ArgumentError(f"`x` has shape {x.shape}; give it {self.event_ndims} axes")
            base_value, outside = self._invert(x)
        not_in_base = self._any_in_event(~jnp.asarray(self.base.contains(base_value)), base_value)
        return ~jnp.logical_or(*same_rank(outside, not_in_base))

    def bijector(self) -> Bijector:
        return Chain(fuse_links(self._all_links())[::-1])

    def _constrain(self, u: Array) -> Array:
        links = self._all_links()
        if list(map(id, fused := fuse_links(links))) != list(map(id, links)):
            return forward_path(fused, u).result
        return forward_path(self.mapping._links(), self.base._constrain(u)).result

    def _rules_out(self, x: Array) -> Array:
        x = parameter("x", x)
        base_value, outside = self._invert(x)
        # A parameter that is not known is NaN, and so is the inverse then.
        is_known = ~self._any_in_event(jnp.isnan(base_value), base_value)
        not_in_base = self._any_in_event(self.base._rules_out(base_value), base_value)
        has_nan = jnp.isnan(x).any(range(-self.event_ndims, 0))
        has_nan, outside, not_in_base, is_known = same_rank(has_nan, outside, not_in_base, is_known)
        return has_nan | outside | (not_in_base & is_known)

    def _extent(self) -> tuple[ArrayLike, ArrayLike]:
        if self.mapping.event_ndims:
            return -jnp.inf, jnp.inf
        first, second = (
            forward_to_ends(self.mapping._links(), x) for x in promote(*self.base._extent())
        )
        first, second = promote(first, second)
        return jnp.minimum(first, second), jnp.maximum(first, second)

    def _all_links(self) -> list[Bijector]:
        return self.base.bijector()._links() + self.mapping._links()

    def _invert(self, x: Array) -> tuple[Array, Array]:
        """The base's values, and which events are outside the bijector's range."""
        # With all its batch axes in place, a result's further axes are those of the event.
        x = pad_rank(x, self.batch_ndims + self.event_ndims) if self.event_ndims else x
        path = inverse_path(self.mapping._links(), x)
        return path.base_value, path.range_penalty(self.base_ndims) < 0

    def _any_in_event(self, flags: Array, base_value: Array) -> Array:
        """Reduces flags over the axes of the base's event that they still have."""
        return (
            flags.any(range(base_value.ndim - self.base_ndims, flags.ndim))
            if self.base_ndims
            else flags
        )

    def __repr__(self) -> str:
        names = ", ".join(type(link).__name__ for link in self.mapping._links())
        return f"{self.base!r} through {names}" if names else repr(self.base)
