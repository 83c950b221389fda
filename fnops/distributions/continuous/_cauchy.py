"""The Cauchy distribution."""

import math
from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.logs import safe_log
from fnops._special.quick_log import quick_log
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import uniform
from fnops.distributions.continuous._location_scale import LocationScale
from fnops.distributions.continuous._power_tails import log1p_square, squared_sine_cosine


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
        sin2, cos2, sin_cos = squared_sine_cosine(x - self.loc, self.scale)
        inverse = safe_reciprocal(self.scale)
        dloc = 2 * sin_cos * inverse
        return {"x": -dloc, "loc": dloc, "scale": (sin2 - cos2) * inverse}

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
