"""The logistic distribution."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._special.logistic import sigmoid, softplus
from fnops._special.logs import log_quotient, safe_log
from fnops._special.quick_log import quick_log
from fnops.distributions._cpu import divide
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import uniform
from fnops.distributions.continuous._location_scale import LightTailed


class Logistic(LightTailed):
    """The distribution whose CDF is `sigmoid((x - loc) / scale)`.

    Examples:
        >>> print(fnops.distributions.Logistic(1.0, 2.0).cdf(1.0))
        0.5
    """

    def __init__(self, loc: ArrayLike, scale: ArrayLike) -> None:
        self._set_parameters(loc=loc, scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return logistic_log_prob(x, self.loc, self.scale)

    def _log_density(self, x: Array) -> Array:
        # The density is symmetric, and `exp(-|z|)` cannot overflow.
        abs_z = divide(jnp.abs(x - self.loc), self.scale)
        return -abs_z - 2 * jnp.log(1 + jnp.exp(-abs_z)) - quick_log(self.scale)

    def _partials(self, x: Array) -> Partials:
        return self._chain_rule(x, dnll_dz=lambda z: jnp.tanh(z / 2))

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * log_quotient(*uniform(key, shape, self._dtype))

    def _variance(self) -> Array:
        return self.scale * self.scale * (math.pi**2 / 3)

    def _entropy(self) -> Array:
        return safe_log(self.scale) + 2

    def _cdf(self, x: Array) -> Array:
        return sigmoid(self._standardize(x))

    def _log_cdf(self, x: Array) -> Array:
        return -softplus(-self._standardize(x))

    def _log_survival(self, x: Array) -> Array:
        return -softplus(self._standardize(x))

    def _quantile(self, log_cdf: Array, log_survival: Array) -> Array:
        return self.loc + self.scale * (log_cdf - log_survival)


@op()
def logistic_log_prob(x: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> Array:
    """`-z - 2 * log(1 + exp(-z)) - log(scale)`, with `z = (x - loc) / scale`.

    Examples:
        >>> value = fnops.distributions.logistic_log_prob(0.0, 0.0, 1.0)
        >>> print(f"{value:.4f}")
        -1.3863
    """
    return Logistic._eval_log_prob(x, loc=loc, scale=scale)
