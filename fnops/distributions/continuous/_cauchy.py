"""The Cauchy distribution."""

import math
from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import masked
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.exponentials import exp_or_infinity
from fnops._special.log_space import LogTails
from fnops._special.logs import log_quotient, safe_log
from fnops._special.magnitudes import floor_pow2, pow2_reciprocal
from fnops._special.quick_log import quick_log
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import uniform
from fnops.distributions.continuous._location_scale import LocationScale
from fnops.distributions.continuous._power_tails import log1p_square


class Cauchy(LocationScale):
    """The distribution with median `loc` and quartiles `scale` from it. It has no mean.

    Examples:
        >>> print(fnops.distributions.Cauchy(0.0, 1.0).mean())
        nan
    """

    def __init__(self, loc: ArrayLike, scale: ArrayLike) -> None:
        self._set_parameters(loc=loc, scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return cauchy_log_prob(x, self.loc, self.scale)

    def _log_density(self, x: Array) -> Array:
        return -log1p_square(x - self.loc, self.scale) - (quick_log(self.scale) + math.log(math.pi))

    def _partials(self, x: Array) -> Partials:
        # The offset and the scale are taken in a unit near the larger, so no square overflows.
        offset, scale = x - self.loc, jnp.minimum(self.scale, jnp.finfo(x.dtype).max)
        per_unit = pow2_reciprocal(floor_pow2(jnp.maximum(jnp.abs(offset), scale)))
        a, b = offset * per_unit, scale * per_unit
        dloc = 2 * a / (a * a + b * b) * per_unit
        dscale = (a - b) * (a + b) / (a * a + b * b) * safe_reciprocal(scale)
        return {"x": -dloc, "loc": dloc, "scale": dscale}

    def _sample(self, key: Array, shape: Shape) -> Array:
        u = uniform(key, shape, self._dtype)
        magnitude = 1 / jnp.tan(math.pi * u.tail)
        return self.loc + self.scale * jnp.where(u.is_lower_half, -magnitude, magnitude)

    def _mean(self) -> Array:
        return self.loc * jnp.nan

    def _variance(self) -> Array:
        return self.scale * jnp.nan

    def _entropy(self) -> Array:
        return safe_log(self.scale) + math.log(4 * math.pi)

    def _cdf(self, x: Array) -> Array:
        return jnp.arctan2(self.scale, self.loc - x) / math.pi

    def _tails(self, x: Array) -> LogTails:
        is_lower = x < self.loc
        distance = jnp.where(is_lower, self.loc - x, x - self.loc)
        # The tail is the angle whose tangent is `scale / distance`, over pi. Far out the angle
        # equals its tangent, which may underflow.
        is_steep, is_far = distance > self.scale, distance > 1e9 * self.scale
        near = masked(~is_far, distance)
        rise, run = jnp.where(is_steep, self.scale, near), jnp.where(is_steep, near, self.scale)
        angle = jnp.arctan(rise * safe_reciprocal(run))
        log_angle = safe_log(jnp.where(is_steep, angle, math.pi / 2 - angle))
        log_angle = jnp.where(is_far, log_quotient(self.scale, distance), log_angle)
        return LogTails.of_one(is_lower, log_angle - math.log(math.pi))

    def _quantile(self, log_cdf: Array, log_survival: Array) -> Array:
        log_tail = LogTails(log_cdf, log_survival).smaller
        is_central, is_far = log_tail > math.log(0.25), log_tail < -20
        tail = jnp.exp(jnp.where(is_far, -1, log_tail))
        slope = jnp.tan(math.pi * jnp.where(is_central, 0.5 - tail, tail))
        near = self.scale * jnp.where(is_central, slope, safe_reciprocal(slope))
        far = exp_or_infinity(safe_log(self.scale) - math.log(math.pi) - log_tail)
        distance = jnp.where(is_far, far, near)
        return self.loc + jnp.where(log_cdf < log_survival, -distance, distance)

    def _kl(self, other: Self) -> Array:
        # The formula is from Chyzak and Nielsen, arXiv:1905.10965.
        width = 2 * jnp.sqrt(self.scale) * jnp.sqrt(other.scale)
        loc_gap, scale_gap = (self.loc - other.loc) / width, (self.scale - other.scale) / width
        return jnp.log1p(loc_gap * loc_gap + scale_gap * scale_gap)


@op()
def cauchy_log_prob(x: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> Array:
    """`-log(1 + z**2) - log(pi * scale)`, with `z = (x - loc) / scale`.

    Examples:
        >>> value = fnops.distributions.cauchy_log_prob(1e20, 0.0, 1.0)
        >>> print(f"{value:.4f}")
        -93.2481
    """
    return Cauchy._eval_log_prob(x, loc=loc, scale=scale)
