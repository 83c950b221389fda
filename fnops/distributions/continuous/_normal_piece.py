"""A normal density between two bounds, measured from its highest point there.

Differences of `ndtr` cancel in a narrow piece and underflow in a far one. Gauss-Legendre
quadrature over the part that holds any mass does neither, and gives the moments as well.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.values import masked
from fnops._special.quotients import safe_reciprocal
from fnops._special.series import by_precision


class Piece(NamedTuple):
    """In standard units, the density is `exp(-u * (slope + u / 2))` from `start` to `end`."""

    peak: Array  # Where `u` is 0. It is a constant, since no result depends on the choice.
    scale: Array
    slope: Array
    start: Array
    end: Array

    @classmethod
    def of(cls, loc: Array, scale: Array, low: Array, high: Array, deep: bool = False) -> "Piece":
        """It ends where the density has become negligible in a sum, or if `deep` in any draw."""
        peak, inverse = lax.stop_gradient(jnp.clip(loc, low, high)), safe_reciprocal(scale)
        slope = (peak - loc) * inverse
        fall = 42 if deep else by_precision(slope, 21, 42)
        reach = lax.stop_gradient(distance_to_fall(jnp.abs(slope), fall))

        def cut(bound: Array, sign: int) -> Array:
            beyond = sign * (bound - peak) * inverse > reach
            return jnp.where(beyond, sign * reach, masked(~beyond, bound - peak) * inverse)

        return cls(peak, scale, slope, cut(low, -1), cut(high, 1))

    def standard(self, x: Array) -> Array:
        return (x - self.peak) * safe_reciprocal(self.scale)

    def log_height(self, u: Array) -> Array:
        return -u * (self.slope + u / 2)

    def mass(self) -> Array:
        return (self.end - self.start) * sum(weight for _, weight in self._nodes())

    def moments(self) -> tuple[Array, Array]:
        """The means of `u` and `u**2`."""
        nodes = self._nodes()
        total = sum(weight for _, weight in nodes)
        first = sum(u * weight for u, weight in nodes)
        second = sum(u * weight * u for u, weight in nodes)
        return jnp.divide(first, total), jnp.divide(second, total)

    def _nodes(self) -> list[tuple[Array, Array]]:
        points, weights = np.polynomial.legendre.leggauss(by_precision(self.slope, 24, 48))
        middle, half = (self.start + self.end) / 2, (self.end - self.start) / 2
        places = [middle + half * float(point) for point in points]
        pairs = zip(places, weights, strict=True)
        return [(u, float(weight / 2) * jnp.exp(self.log_height(u))) for u, weight in pairs]


def distance_to_fall(slope: Array, fall: Array | float, curvature: Array | float = 1.0) -> Array:
    """The positive `u` at which `slope * u + curvature * u**2 / 2` reaches `fall`."""
    return 2 * fall / (slope + jnp.hypot(slope, jnp.sqrt(2 * fall * curvature).astype(slope.dtype)))
