"""The truncated normal distribution."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri
from jax.typing import ArrayLike

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.op import op
from fnops._core.values import masked
from fnops._sharding.varying import unify_varying
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.log_space import LogTails
from fnops._special.logs import log_quotient, safe_log
from fnops._special.series import by_precision
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import UniformDraw, uniform
from fnops.distributions.continuous._location_scale import LocationScale
from fnops.distributions.continuous._normal_segment import Segment, distance_for_drop


class TruncatedNormal(LocationScale):
    """`Normal(loc, scale)`, given that the draw is from `low` to `high`.

    Examples:
        >>> print(fnops.distributions.TruncatedNormal(0.0, 1.0, 2.0, 3.0).mode())
        2.0
    """

    low: Array
    high: Array

    _requirements = "`loc` must be finite, `scale` finite and above 0, and `low` below `high`"
    _handles_infinity = True
    _scales_with_x = ("loc", "scale", "low", "high")

    def __init__(self, loc: ArrayLike, scale: ArrayLike, low: ArrayLike, high: ArrayLike) -> None:
        self._set_parameters(loc=loc, scale=scale, low=low, high=high)

    def log_prob(self, x: ArrayLike) -> Array:
        return truncated_normal_log_prob(x, self.loc, self.scale, self.low, self.high)

    def _log_density(self, x: Array) -> Array:
        # This is `-z**2 / 2 - log(integral of exp(-z**2 / 2) between the bounds)`. Both terms are
        # taken relative to the peak, so that they stay small in a far tail.
        segment = self._segment()
        return segment.log_kernel(segment.standardize(x)) - jnp.log(segment.mass() * self.scale)

    def _partials(self, x: Array) -> Partials:
        segment, inverse = self._segment(), safe_reciprocal(self.scale)
        u, (mean, mean_square) = segment.standardize(x), segment.moments()
        peak_density = safe_reciprocal(segment.mass() * self.scale)
        return {
            "x": -(segment.peak_z + u) * inverse,
            "loc": (u - mean) * inverse,
            "scale": (2 * segment.peak_z * (u - mean) + (u * u - mean_square)) * inverse,
            "low": peak_density * _kernel_at(segment, self.low),
            "high": -peak_density * _kernel_at(segment, self.high),
        }

    def _valid(self) -> Array:
        return super()._valid() & (self.scale < jnp.inf) & (self.low < self.high)

    def _bounds(self) -> tuple[Array, Array]:
        return self.low, self.high

    def _outside(self, x: Array) -> Array:
        return super()._outside(x) | jnp.isinf(x)

    def _safe_value(self) -> Array:
        segment = self._segment()
        return lax.stop_gradient(segment.peak + self.scale * (segment.start + segment.end) / 2)

    def _sample(self, key: Array, shape: Shape) -> Array:
        draw = lax.stop_gradient(self)._invert_draw(uniform(key, shape, self._dtype))
        return _reparameterize(*unify_varying((self, draw)))

    def _mean(self) -> Array:
        segment = self._segment()
        return segment.peak + self.scale * segment.moments()[0]

    def _variance(self) -> Array:
        mean, mean_square = self._segment().moments()
        return self.scale * (mean_square - mean * mean) * self.scale

    def _mode(self) -> Array:
        return jnp.clip(self.loc, self.low, self.high)

    def _entropy(self) -> Array:
        segment = self._segment()
        mean, mean_square = segment.moments()
        return safe_log(segment.mass() * self.scale) + segment.peak_z * mean + mean_square / 2

    def _cdf(self, x: Array) -> Array:
        z = self._segment().standardize(x)
        is_far = jnp.abs(z) > 1e15  # Its square would overflow.
        value = self._probability_between(self.low, jnp.where(is_far, self._safe_value(), x))
        return jnp.where(is_far, (z > 0).astype(x.dtype), value)

    def _tails(self, x: Array) -> LogTails:
        # Neither side of the mean has more than `1 - 1 / e` of the mass.
        whole = self._segment()
        z = whole.standardize(x)
        is_lower, is_far = z < whole.moments()[0], jnp.abs(z) > by_precision(z, 2.6e19, 1.8e154)
        x = jnp.where(is_far, self._safe_value(), x)
        low, high = jnp.where(is_lower, self.low, x), jnp.where(is_lower, x, self.high)
        part = Segment.of(self.loc, self.scale, low, high)
        log_height = whole.log_kernel(whole.standardize(part.peak))
        log_tail = log_height + log_quotient(part.mass(), whole.mass())
        return LogTails.of_one(is_lower, jnp.where(is_far, -jnp.inf, log_tail))

    def _kl(self, other: Self) -> Array:
        segment, other_segment = self._segment(), other._segment()
        (mean, mean_square), ratio = segment.moments(), self.scale / other.scale
        centre = other_segment.standardize(segment.peak) + ratio * mean
        half_variance = ratio * ratio * (mean_square - mean * mean) / 2
        cross_entropy = half_variance - other_segment.log_kernel(centre)
        value = cross_entropy + safe_log(other_segment.mass() * other.scale) - self._entropy()
        return jnp.where((self.low < other.low) | (self.high > other.high), jnp.inf, value)

    def _segment(self) -> Segment:
        return Segment.of(self.loc, self.scale, self.low, self.high)

    def _probability_between(self, low: Array, high: Array) -> Array:
        """The probability of a range within the bounds."""
        whole, part = self._segment(), Segment.of(self.loc, self.scale, low, high)
        return jnp.exp(whole.log_kernel(whole.standardize(part.peak))) * part.mass() / whole.mass()

    def _invert_draw(self, draw: UniformDraw) -> Array:
        """The inverse CDF. A segment that lies mostly left of its peak is mirrored first."""
        segment = Segment.of(self.loc, self.scale, self.low, self.high, for_sampling=True)
        u, complement = draw
        sign = jnp.where(segment.start + segment.end < 0, -1, 1).astype(u.dtype)
        start = jnp.minimum(sign * segment.start, sign * segment.end)
        end = jnp.maximum(sign * segment.start, sign * segment.end)
        z, width = sign * segment.peak_z, end - start

        # The usual way is to invert the normal CDF, from the side with the smaller tail.
        above = complement * ndtr(-z - start) + u * ndtr(-z - end)
        below = complement * ndtr(z + start) + u * ndtr(z + end)
        by_ndtri = jnp.where(above < below, -ndtri(above), ndtri(below)) - z

        # That underflows in a far tail, where the log of the tail's mass is nearly a parabola. It
        # cancels in a narrow segment, where the log-density is nearly a line.
        is_far = z > by_precision(u, 10, 35)
        rate = jnp.where(is_far, z + (1 - 2 / z**2) / z, z + (start + end) / 2)
        rate, curvature = jnp.maximum(rate, 1e-10), jnp.where(is_far, 1 - 1 / z**2, 0)
        full_drop = width * (rate + curvature * width / 2)
        drop = -log_quotient(
            complement + u * jnp.exp(-full_drop), jnp.ones_like(u), u * jnp.expm1(-full_drop)
        )
        by_parabola = start + distance_for_drop(rate, drop, curvature)

        offset = jnp.where(is_far | (width < by_precision(u, 2e-2, 1e-5)), by_parabola, by_ndtri)
        return jnp.clip(segment.peak + self.scale * sign * offset, self.low, self.high)


@op()
def truncated_normal_log_prob(
    x: ArrayLike, loc: ArrayLike, scale: ArrayLike, low: ArrayLike, high: ArrayLike
) -> Array:
    """The log-density of `Normal(loc, scale)`, less the log of its mass from `low` to `high`.

    The bounds are in the units of `x`, belong to the support, and may be infinite.

    Examples:
        >>> value = fnops.distributions.truncated_normal_log_prob(1000.0, 0.0, 1.0, 1000.0, jnp.inf)
        >>> print(f"{value:.4f}")
        6.9078
    """
    return TruncatedNormal._eval_log_prob(x, loc=loc, scale=scale, low=low, high=high)


def _kernel_at(segment: Segment, bound: Array) -> Array:
    """The unnormalized density at a bound, or 0 if the bound is very far or infinite."""
    finite = jnp.abs(segment.standardize(bound)) < 1e10
    u = segment.standardize(jnp.where(finite, bound, segment.peak))
    return masked(finite, jnp.exp(segment.log_kernel(u)))


@custom_jvp
def _reparameterize(family: TruncatedNormal, draw: Array) -> Array:
    """`draw`, with the implicit reparameterization gradient, which keeps its CDF constant."""
    return draw


@_reparameterize.defjvp
def _reparameterize_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    family, draw = primals[0], _reparameterize(*primals)
    is_lower = family._probability_between(family.low, draw) < 0.5

    def tail(d: TruncatedNormal) -> Array:
        low, high = jnp.where(is_lower, d.low, draw), jnp.where(is_lower, draw, d.high)
        return d._probability_between(low, high)

    _, dtail = jax.jvp(tail, (family,), tangents[:1])
    minus_dcdf = dtail * jnp.where(is_lower, -1, 1).astype(draw.dtype)
    return draw, minus_dcdf * jnp.exp(-family._log_prob(draw))
