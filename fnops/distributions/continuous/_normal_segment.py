"""A normal density between two bounds, relative to its highest value there.

A difference of two `ndtr` cancels for a narrow segment, and underflows for one in a far tail.
Gauss-Legendre quadrature over the part that holds any mass does neither, and also gives moments.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import masked
from fnops._sharding.varying import unify_varying
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.series import by_precision


class Segment(NamedTuple):
    """The unnormalized density `exp(-u * (peak_z + u / 2))`, for `u` from `start` to `end`.

    Here `u = (x - peak) / scale`.
    """

    peak: Array  # The mode. It has no gradient, since no result depends on where `u` is 0.
    scale: Array
    peak_z: Array  # `(peak - loc) / scale`.
    start: Array
    end: Array

    @classmethod
    def of(
        cls, loc: Array, scale: Array, low: Array, high: Array, *, for_sampling: bool = False
    ) -> "Segment":
        """Cuts the bounds where the density is negligible. Sampling needs more of the tails."""
        peak, inverse = lax.stop_gradient(jnp.clip(loc, low, high)), safe_reciprocal(scale)
        peak_z = (peak - loc) * inverse
        log_drop = 42 if for_sampling else by_precision(peak_z, 21, 42)
        cutoff = lax.stop_gradient(distance_for_drop(jnp.abs(peak_z), log_drop))

        def cut(bound: Array, sign: int) -> Array:
            beyond = sign * (bound - peak) * inverse > cutoff
            return jnp.where(beyond, sign * cutoff, masked(~beyond, bound - peak) * inverse)

        return cls(peak, scale, peak_z, cut(low, -1), cut(high, 1))

    def standardize(self, x: Array) -> Array:
        return (x - self.peak) * safe_reciprocal(self.scale)

    def log_kernel(self, u: Array) -> Array:
        return -u * (self.peak_z + u / 2)

    def mass(self) -> Array:
        """The integral of the unnormalized density over `u`."""
        return _mass(unify_varying(self))

    def moments(self) -> tuple[Array, Array]:
        """The means of `u` and `u**2`."""
        nodes = self._nodes()
        total = sum(weight for _, weight in nodes)
        mean = sum(u * weight for u, weight in nodes)
        mean_square = sum(u * weight * u for u, weight in nodes)
        return jnp.divide(mean, total), jnp.divide(mean_square, total)

    def _nodes(self) -> list[tuple[Array, Array]]:
        """Pairs of a quadrature node and its weight times the density there."""
        points, weights = np.polynomial.legendre.leggauss(by_precision(self.peak_z, 24, 48))
        middle, half = (self.start + self.end) / 2, (self.end - self.start) / 2
        us = [middle + half * float(point) for point in points]
        pairs = zip(us, weights, strict=True)
        return [(u, float(weight / 2) * jnp.exp(self.log_kernel(u))) for u, weight in pairs]


@custom_jvp
def _mass(segment: Segment) -> Array:
    return (segment.end - segment.start) * sum(weight for _, weight in segment._nodes())


@_mass.defjvp
def _mass_jvp(primals: tuple[Segment], tangents: tuple[Segment]) -> tuple[Array, Array]:
    """Leibniz's rule. The quadrature's own derivative cancels at a bound of little density."""
    (segment,), (change,) = primals, tangents
    mass, mean = _mass(segment), segment.moments()[0]
    at_start, at_end = (jnp.exp(segment.log_kernel(u)) for u in (segment.start, segment.end))
    return mass, at_end * change.end - at_start * change.start - mass * mean * change.peak_z


def distance_for_drop(slope: Array, drop: Array | float, curvature: Array | float = 1.0) -> Array:
    """The positive `u` at which `slope * u + curvature * u**2 / 2` reaches `drop`."""
    return 2 * drop / (slope + jnp.hypot(slope, jnp.sqrt(2 * drop * curvature).astype(slope.dtype)))
