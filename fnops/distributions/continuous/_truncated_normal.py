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
from fnops._special.logs import log_quotient
from fnops._special.quotients import safe_log, safe_reciprocal
from fnops._special.series import by_precision
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import Level, uniform
from fnops.distributions.continuous._location_scale import LocationScale
from fnops.distributions.continuous._normal_piece import Piece, distance_to_fall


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
    return TruncatedNormal._evaluate(x, loc=loc, scale=scale, low=low, high=high)


class TruncatedNormal(LocationScale):
    """`Normal(loc, scale)`, given that the draw is from `low` to `high`.

    Examples:
        >>> print(fnops.distributions.TruncatedNormal(0.0, 1.0, 2.0, 3.0).mode())
        2.0
    """

    low: Array
    high: Array

    _needs = "`loc` must be finite, `scale` finite and above 0, and `low` below `high`"
    _takes_infinity = True
    _lengths = ("loc", "scale", "low", "high")

    def __init__(self, loc: ArrayLike, scale: ArrayLike, low: ArrayLike, high: ArrayLike) -> None:
        self._keep(loc=loc, scale=scale, low=low, high=high)

    def log_prob(self, x: ArrayLike) -> Array:
        return truncated_normal_log_prob(x, self.loc, self.scale, self.low, self.high)

    def _valid(self) -> Array:
        return super()._valid() & (self.scale < jnp.inf) & (self.low < self.high)

    def _bounds(self) -> tuple[Array, Array]:
        return self.low, self.high

    def _outside(self, x: Array) -> Array:
        return super()._outside(x) | jnp.isinf(x)

    def _stand_in(self) -> Array:
        piece = self._piece()
        return lax.stop_gradient(piece.peak + self.scale * (piece.start + piece.end) / 2)

    def _log_density(self, x: Array) -> Array:
        piece = self._piece()
        return piece.log_height(piece.standard(x)) - jnp.log(piece.mass() * self.scale)

    def _partials(self, x: Array) -> Partials:
        piece, inverse = self._piece(), safe_reciprocal(self.scale)
        u, (first, second) = piece.standard(x), piece.moments()
        height = safe_reciprocal(piece.mass() * self.scale)
        return {
            "x": -(piece.slope + u) * inverse,
            "loc": (u - first) * inverse,
            "scale": (2 * piece.slope * (u - first) + (u * u - second)) * inverse,
            "low": height * _height_at(piece, self.low),
            "high": -height * _height_at(piece, self.high),
        }

    def _sample(self, key: Array, shape: Shape) -> Array:
        draw = lax.stop_gradient(self)._quantile(uniform(key, shape, self._dtype))
        return _reparameterized(*unify_varying((self, draw)))

    def _mean(self) -> Array:
        piece = self._piece()
        return piece.peak + self.scale * piece.moments()[0]

    def _variance(self) -> Array:
        first, second = self._piece().moments()
        return self.scale * (second - first * first) * self.scale

    def _mode(self) -> Array:
        return jnp.clip(self.loc, self.low, self.high)

    def _entropy(self) -> Array:
        piece = self._piece()
        first, second = piece.moments()
        return safe_log(piece.mass() * self.scale) + piece.slope * first + second / 2

    def _cdf(self, x: Array) -> Array:
        z = self._piece().standard(x)
        far = jnp.abs(z) > 1e15  # Its square would overflow.
        value = self._share(self.low, jnp.where(far, self._stand_in(), x))
        return jnp.where(far, (z > 0).astype(x.dtype), value)

    def _kl(self, other: Self) -> Array:
        ours, theirs = self._piece(), other._piece()
        (first, second), ratio = ours.moments(), self.scale / other.scale
        centre = theirs.standard(ours.peak) + ratio * first
        cross = ratio * ratio * (second - first * first) / 2 - theirs.log_height(centre)
        value = cross + safe_log(theirs.mass() * other.scale) - self._entropy()
        return jnp.where((self.low < other.low) | (self.high > other.high), jnp.inf, value)

    def _piece(self) -> Piece:
        return Piece.of(self.loc, self.scale, self.low, self.high)

    def _share(self, low: Array, high: Array) -> Array:
        """The probability of a range within the bounds."""
        whole, part = self._piece(), Piece.of(self.loc, self.scale, low, high)
        return jnp.exp(whole.log_height(whole.standard(part.peak))) * part.mass() / whole.mass()

    def _quantile(self, level: Level) -> Array:
        """The quantile, counted from the end where the mass is."""
        piece, (u, rest) = Piece.of(self.loc, self.scale, self.low, self.high, deep=True), level
        sign = jnp.where(piece.start + piece.end < 0, -1, 1).astype(u.dtype)
        start = jnp.minimum(sign * piece.start, sign * piece.end)
        end = jnp.maximum(sign * piece.start, sign * piece.end)
        slope, width = sign * piece.slope, end - start
        # Invert the normal CDF, from whichever side is the smaller.
        above = rest * ndtr(-slope - start) + u * ndtr(-slope - end)
        below = rest * ndtr(slope + start) + u * ndtr(slope + end)
        usual = jnp.where(above < below, -ndtri(above), ndtri(below)) - slope
        # Far out, the upper tail's log is a parabola. In a narrow piece, the density's is a line.
        far = slope > by_precision(u, 10, 35)
        rate = jnp.where(far, slope + (1 - 2 / slope**2) / slope, slope + (start + end) / 2)
        rate, curvature = jnp.maximum(rate, 1e-10), jnp.where(far, 1 - 1 / slope**2, 0)
        drop = width * (rate + curvature * width / 2)
        fall = -log_quotient(rest + u * jnp.exp(-drop), jnp.ones_like(u), u * jnp.expm1(-drop))
        special = start + distance_to_fall(rate, fall, curvature)
        offset = jnp.where(far | (width < by_precision(u, 2e-2, 1e-5)), special, usual)
        return jnp.clip(piece.peak + self.scale * sign * offset, self.low, self.high)


def _height_at(piece: Piece, bound: Array) -> Array:
    finite = jnp.abs(piece.standard(bound)) < 1e10
    return masked(
        finite, jnp.exp(piece.log_height(piece.standard(jnp.where(finite, bound, piece.peak))))
    )


@custom_jvp
def _reparameterized(family: TruncatedNormal, draw: Array) -> Array:
    """`draw`, moving with the parameters so that its quantile stays."""
    return draw


@_reparameterized.defjvp
def _reparameterized_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    family, draw = primals[0], _reparameterized(*primals)
    is_lower = family._share(family.low, draw) < 0.5

    def tail(d: TruncatedNormal) -> Array:
        return d._share(jnp.where(is_lower, d.low, draw), jnp.where(is_lower, draw, d.high))

    _, growth = jax.jvp(tail, (family,), tangents[:1])
    return draw, growth * jnp.where(is_lower, -1, 1).astype(draw.dtype) * jnp.exp(
        -family._log_prob(draw)
    )
