"""The normal distribution."""

from typing import Self

from jax import Array
from jax.scipy.special import ndtr
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.log_space import LogTails
from fnops._special.logs import log_quotient, safe_log, unit_deviance
from fnops._special.normal_tails import LOG_SQRT_2PI, normal_quantile, normal_tails
from fnops._special.quick_log import quick_log
from fnops.distributions._cpu import divide
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import normal
from fnops.distributions.continuous._location_scale import LightTailed


class Normal(LightTailed):
    """The Gaussian with mean `loc` and standard deviation `scale`.

    Examples:
        >>> print(fnops.distributions.Normal(1.0, 2.0).variance())
        4.0
    """

    def __init__(self, loc: ArrayLike, scale: ArrayLike) -> None:
        self._set_parameters(loc=loc, scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return normal_log_prob(x, self.loc, self.scale)

    def _log_density(self, x: Array) -> Array:
        z = divide(x - self.loc, self.scale)
        return -0.5 * z * z - (quick_log(self.scale) + LOG_SQRT_2PI)

    def _partials(self, x: Array) -> Partials:
        return self._chain_rule(x, dnll_dz=lambda z: z)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * normal(key, shape, self._dtype)

    def _variance(self) -> Array:
        return self.scale * self.scale

    def _entropy(self) -> Array:
        return safe_log(self.scale) + (LOG_SQRT_2PI + 0.5)

    def _cdf(self, x: Array) -> Array:
        return ndtr(self._standardize(x))

    def _tails(self, x: Array) -> LogTails:
        return normal_tails(self._standardize(x))

    def _quantile(self, log_cdf: Array, log_survival: Array) -> Array:
        return self.loc + self.scale * normal_quantile(LogTails(log_cdf, log_survival))

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        # With `w` as the `z` of `y`, `(w**2 - z**2) / 2` is `-(z + w) / 2 * (z - w)`.
        from_offsets, from_scales = self._z_difference_terms(x, other, y)
        mean_z = (self._standardize(x) + other._standardize(y)) / 2
        return [
            -mean_z * from_offsets,
            -mean_z * from_scales,
            log_quotient(other.scale, self.scale),
        ]

    def _kl(self, other: Self) -> Array:
        z = other._standardize(self.loc)
        return z * z / 2 + kl_of_scales(self.scale, other.scale)


@op()
def normal_log_prob(x: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> Array:
    """`-z**2 / 2 - log(scale * sqrt(2 pi))`, with `z = (x - loc) / scale`.

    Examples:
        >>> value = fnops.distributions.normal_log_prob(1.0, 0.0, 1.0)
        >>> print(f"{value:.4f}")
        -1.4189
    """
    return Normal._eval_log_prob(x, loc=loc, scale=scale)


def kl_of_scales(scale: Array, other: Array) -> Array:
    """The KL divergence between two normal distributions with one mean."""
    change = (scale - other) * safe_reciprocal(other)
    return change * change / 2 + unit_deviance(scale, other)
