"""Families that shift and stretch one standard distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.values import is_above_zero
from fnops._special.exact import double_difference
from fnops._special.quotients import safe_reciprocal
from fnops.distributions._family import Family, Partials


class LocationScale(Family):
    loc: Array
    scale: Array

    _needs = "`loc` must be finite, and `scale` above 0"
    _lengths = ("loc", "scale")

    def _valid(self) -> Array:
        return jnp.isfinite(self.loc) & is_above_zero(self.scale)

    def _mean(self) -> Array:
        return self.loc

    def _mode(self) -> Array:
        return self.loc

    def _standard(self, x: Array) -> Array:
        return (x - self.loc) * safe_reciprocal(self.scale)

    def _slopes_from(self, z: Array, pull: Array) -> Partials:
        """The slopes at the standardized `z`, where the standard log-density falls by `pull`."""
        inverse = safe_reciprocal(self.scale)
        return {"x": -pull * inverse, "loc": pull * inverse, "scale": (pull * z - 1) * inverse}

    def _standard_gaps(self, x: Array, other: Self, y: Array) -> list[Array]:
        """Two small terms that add up to the difference of the standardized values."""
        stretch = (other.scale - self.scale) / self.scale
        return [
            double_difference(x, self.loc, y, other.loc) / self.scale,
            other._standard(y) * stretch,
        ]


class LightTailed(LocationScale):
    """A family on the whole line whose log-density falls at least as fast as `-|z|`."""

    _takes_infinity = True

    def _outside(self, x: Array) -> Array:
        return jnp.abs(x - self.loc) > jnp.finfo(x.dtype).max

    def _stand_in(self) -> Array:
        return lax.stop_gradient(self.loc)
