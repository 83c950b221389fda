"""The Gumbel distribution."""

import math
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._special.exponentials import exp_or_infinity, exp_remainder
from fnops._special.log_space import LogTails, log_of_hazard, tails_of_hazard
from fnops._special.logs import log_quotient, safe_log
from fnops._special.quick_log import quick_log
from fnops._special.stirling import lgamma_difference
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import gumbel
from fnops.distributions.continuous._location_scale import LightTailed


class Gumbel(LightTailed):
    """The distribution of a maximum, which leans to the right: SciPy's `gumbel_r`.

    Examples:
        >>> print(fnops.distributions.Gumbel(1.0, 2.0).mode())
        1.0
    """

    def __init__(self, loc: ArrayLike, scale: ArrayLike) -> None:
        self._set_parameters(loc=loc, scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return gumbel_log_prob(x, self.loc, self.scale)

    def _log_density(self, x: Array) -> Array:
        minus_z = (self.loc - x) / self.scale
        # The minimum avoids inf - inf. Capping the argument of `exp` as well would be slower.
        return jnp.minimum(minus_z, 1e30) - jnp.exp(minus_z) - quick_log(self.scale)

    def _partials(self, x: Array) -> Partials:
        return self._chain_rule(x, dnll_dz=lambda z: -jnp.expm1(-z))

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * gumbel(key, shape, self._dtype)

    def _mean(self) -> Array:
        return self.loc + self.scale * np.euler_gamma

    def _variance(self) -> Array:
        return self.scale * self.scale * (math.pi**2 / 6)

    def _entropy(self) -> Array:
        return safe_log(self.scale) + (1 + np.euler_gamma)

    def _cdf(self, x: Array) -> Array:
        return jnp.exp(-jnp.exp(-jnp.maximum(self._standardize(x), -10)))

    def _tails(self, x: Array) -> LogTails:
        z = self._standardize(x)
        return tails_of_hazard(exp_or_infinity(-z), -z).mirrored()

    def _quantile(self, log_cdf: Array, log_survival: Array) -> Array:
        return self.loc - self.scale * log_of_hazard(LogTails(log_cdf, log_survival).mirrored())

    def _kl(self, other: Self) -> Array:
        ratio, scale_change = self.scale / other.scale, (self.scale - other.scale) / other.scale
        log_gamma = lgamma_difference(ratio, jnp.ones_like(ratio), scale_change)
        # This is the log of the expectation of `exp(-z)`, for the `z` of `other`.
        log_moment = (
            log_gamma + log_quotient(self.scale, other.scale) - other._standardize(self.loc)
        )
        return exp_remainder(log_moment) + (log_gamma + np.euler_gamma * scale_change)


@op()
def gumbel_log_prob(x: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> Array:
    """`-z - exp(-z) - log(scale)`, with `z = (x - loc) / scale`.

    Examples:
        >>> value = fnops.distributions.gumbel_log_prob(0.0, 0.0, 1.0)
        >>> print(f"{value:.4f}")
        -1.0000
    """
    return Gumbel._eval_log_prob(x, loc=loc, scale=scale)
