"""Families that shift and stretch one standard distribution."""

from collections.abc import Callable
from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.values import is_above_zero
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.exact import double_difference
from fnops.distributions._cpu import two_reciprocals
from fnops.distributions._family import Family, Partials


class LocationScale(Family):
    """A family with a `loc` and a `scale`. By default, `loc` is its mean and its mode."""

    loc: Array
    scale: Array

    _requirements = "`loc` must be finite, and `scale` above 0"
    _scales_with_x = ("loc", "scale")

    def _valid(self) -> Array:
        return jnp.isfinite(self.loc) & is_above_zero(self.scale)

    def _mean(self) -> Array:
        return self.loc

    def _mode(self) -> Array:
        return self.loc

    def _standardize(self, x: Array) -> Array:
        """`z = (x - loc) / scale`, in a form whose derivatives do not overflow."""
        return self._offset(x) * safe_reciprocal(self.scale)

    def _offset(self, x: Array) -> Array:
        return x - self.loc

    def _chain_rule(self, x: Array, dnll_dz: Callable[[Array], Array]) -> Partials:
        """The partials of `-nll(z) - log(scale)`, where `nll` is minus the standard log-density."""
        offset, (inverse, same_inverse) = self._offset(x), two_reciprocals(self.scale)
        dloc, z = dnll_dz(offset * inverse) * inverse, offset * same_inverse
        return {"x": -dloc, "loc": dloc, "scale": (dnll_dz(z) * z - 1) * same_inverse}

    def _z_difference_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        """The `z` of `x` minus that of `y`, as one term for the offsets and one for the scales."""
        scale_change = (other.scale - self.scale) / self.scale
        return [
            double_difference(x, self.loc, y, other.loc) / self.scale,
            other._standardize(y) * scale_change,
        ]


class LightTailed(LocationScale):
    """A family on the whole line whose log-density falls at least as fast as `-|z|`."""

    _handles_infinity = True

    def _outside(self, x: Array) -> Array:
        # Where the offset overflows, the density has underflowed.
        return jnp.abs(x - self.loc) > jnp.finfo(x.dtype).max

    def _safe_value(self) -> Array:
        return lax.stop_gradient(self.loc)
