"""The normal distribution."""

import math
from typing import Self

from jax import Array
from jax.scipy.special import ndtr
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._special.logs import log_quotient, unit_deviance
from fnops._special.quick_log import quick_log
from fnops._special.quotients import safe_log, safe_reciprocal
from fnops._tuning.hints import keep_fused
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import normal
from fnops.distributions.continuous._location_scale import LightTailed

LOG_ROOT_2PI = math.log(2 * math.pi) / 2


@op()
def normal_log_prob(x: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> Array:
    """`-z**2 / 2 - log(scale * sqrt(2 pi))`, with `z = (x - loc) / scale`.

    Examples:
        >>> value = fnops.distributions.normal_log_prob(1.0, 0.0, 1.0)
        >>> print(f"{value:.4f}")
        -1.4189
    """
    return Normal._evaluate(x, loc=loc, scale=scale)


class Normal(LightTailed):
    """The Gaussian with mean `loc` and standard deviation `scale`.

    Examples:
        >>> print(fnops.distributions.Normal(1.0, 2.0).variance())
        4.0
    """

    def __init__(self, loc: ArrayLike, scale: ArrayLike) -> None:
        self._keep(loc=loc, scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return normal_log_prob(x, self.loc, self.scale)

    def _log_density(self, x: Array) -> Array:
        z = keep_fused((x - self.loc) / self.scale)
        return -0.5 * z * z - (quick_log(self.scale) + LOG_ROOT_2PI)

    def _partials(self, x: Array) -> Partials:
        z = self._standard(x)
        return self._slopes_from(z, z)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * normal(key, shape, self._dtype)

    def _variance(self) -> Array:
        return self.scale * self.scale

    def _entropy(self) -> Array:
        return safe_log(self.scale) + (LOG_ROOT_2PI + 0.5)

    def _cdf(self, x: Array) -> Array:
        return ndtr(self._standard(x))

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        shift, stretch = self._standard_gaps(x, other, y)
        middle = (self._standard(x) + other._standard(y)) / 2
        return [-middle * shift, -middle * stretch, log_quotient(other.scale, self.scale)]

    def _kl(self, other: Self) -> Array:
        shift = other._standard(self.loc)
        return shift * shift / 2 + spread_divergence(self.scale, other.scale)


def spread_divergence(scale: Array, other: Array) -> Array:
    """The KL divergence between two normal distributions with one mean."""
    stretch = (scale - other) * safe_reciprocal(other)
    return stretch * stretch / 2 + unit_deviance(scale, other)
