"""The log-normal distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.exponentials import exp_or_infinity
from fnops._special.log_space import LogTails
from fnops._special.logs import is_zero, log_minus
from fnops._special.normal_tails import normal_tails
from fnops._special.quick_log import quick_log
from fnops.distributions._cpu import divide
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._gamma_sampling import scaled_exp
from fnops.distributions.continuous._location_scale import LocationScale
from fnops.distributions.continuous._normal import LOG_SQRT_2PI, Normal


class LogNormal(LocationScale):
    """The exponential of a draw from `Normal(loc, scale)`.

    Examples:
        >>> print(fnops.distributions.LogNormal(0.0, 2.0).cdf(1.0))
        0.5
    """

    _scales_with_x = ()

    def __init__(self, loc: ArrayLike, scale: ArrayLike) -> None:
        self._set_parameters(loc=loc, scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return log_normal_log_prob(x, self.loc, self.scale)

    def _log_density(self, x: Array) -> Array:
        # The Jacobian's term `-log(x)` is written as `-z * scale - loc`.
        z = divide(log_minus(x, self.loc), self.scale)
        exponent = -z * (0.5 * z + jnp.minimum(self.scale, jnp.finfo(x.dtype).max))
        return exponent - (self.loc + quick_log(self.scale) + LOG_SQRT_2PI)

    def _partials(self, x: Array) -> Partials:
        partials = self._chain_rule(x, dnll_dz=lambda z: z)
        return {**partials, "x": (partials["x"] - 1) * safe_reciprocal(jnp.where(is_zero(x), 1, x))}

    def _bounds(self) -> tuple[float, None]:
        return 0.0, None

    def _outside(self, x: Array) -> Array:
        return super()._outside(x) | ((self.scale == jnp.inf) & ~jnp.isnan(x))

    def _offset(self, x: Array) -> Array:
        return log_minus(x, self.loc)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return scaled_exp(jnp.ones((), self._dtype), self._normal()._sample(key, shape))

    def _mean(self) -> Array:
        return jnp.exp(self.loc + self.scale * self.scale / 2)

    def _variance(self) -> Array:
        square = self.scale * self.scale
        return -jnp.expm1(-square) * jnp.exp(2 * (self.loc + square))

    def _mode(self) -> Array:
        return jnp.exp(self.loc - self.scale * self.scale)

    def _entropy(self) -> Array:
        return self._normal()._entropy() + self.loc

    def _cdf(self, x: Array) -> Array:
        return ndtr(self._standardize(x))

    def _tails(self, x: Array) -> LogTails:
        return normal_tails(self._standardize(x))

    def _quantile(self, log_cdf: Array, log_survival: Array) -> Array:
        return exp_or_infinity(self._normal()._quantile(log_cdf, log_survival))

    def _kl(self, other: Self) -> Array:
        return self._normal()._kl(other._normal())

    def _normal(self) -> Normal:
        """The distribution of `log(x)`."""
        return Normal(self.loc, self.scale)


@op()
def log_normal_log_prob(x: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> Array:
    """The log-density of `Normal(loc, scale)` at `log(x)`, less `log(x)`, for `x` from 0.

    Examples:
        >>> value = fnops.distributions.log_normal_log_prob(1.0, 0.0, 1.0)
        >>> print(f"{value:.4f}")
        -0.9189
    """
    return LogNormal._eval_log_prob(x, loc=loc, scale=scale)
