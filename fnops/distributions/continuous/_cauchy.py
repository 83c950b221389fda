"""The Cauchy distribution."""

import math
from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._special.quick_log import quick_log
from fnops._special.quotients import safe_log, safe_reciprocal
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import uniform
from fnops.distributions.continuous._location_scale import LocationScale
from fnops.distributions.continuous._power_tails import log1p_square, shares


@op()
def cauchy_log_prob(x: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> Array:
    """`-log(1 + z**2) - log(pi * scale)`, with `z = (x - loc) / scale`.

    Examples:
        >>> value = fnops.distributions.cauchy_log_prob(1e20, 0.0, 1.0)
        >>> print(f"{value:.4f}")
        -93.2481
    """
    return Cauchy._evaluate(x, loc=loc, scale=scale)


class Cauchy(LocationScale):
    """The distribution with median `loc` and quartiles `scale` from it. It has no mean.

    Examples:
        >>> print(fnops.distributions.Cauchy(0.0, 1.0).mean())
        nan
    """

    def __init__(self, loc: ArrayLike, scale: ArrayLike) -> None:
        self._keep(loc=loc, scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return cauchy_log_prob(x, self.loc, self.scale)

    def _log_density(self, x: Array) -> Array:
        return -log1p_square(x - self.loc, self.scale) - (quick_log(self.scale) + math.log(math.pi))

    def _partials(self, x: Array) -> Partials:
        outer, inner, pull = shares(x - self.loc, self.scale)
        inverse = safe_reciprocal(self.scale)
        by_loc = 2 * pull * inverse
        return {"x": -by_loc, "loc": by_loc, "scale": (outer - inner) * inverse}

    def _sample(self, key: Array, shape: Shape) -> Array:
        level = uniform(key, shape, self._dtype)
        size = 1 / jnp.tan(math.pi * level.nearer)
        return self.loc + self.scale * jnp.where(level.is_low, -size, size)

    def _mean(self) -> Array:
        return self.loc * jnp.nan

    def _variance(self) -> Array:
        return self.scale * jnp.nan

    def _entropy(self) -> Array:
        return safe_log(self.scale) + math.log(4 * math.pi)

    def _cdf(self, x: Array) -> Array:
        return jnp.arctan2(self.scale, self.loc - x) / math.pi

    def _kl(self, other: Self) -> Array:
        # From Chyzak and Nielsen, arXiv:1905.10965.
        width = 2 * jnp.sqrt(self.scale) * jnp.sqrt(other.scale)
        shift, stretch = (self.loc - other.loc) / width, (self.scale - other.scale) / width
        return jnp.log1p(shift * shift + stretch * stretch)
