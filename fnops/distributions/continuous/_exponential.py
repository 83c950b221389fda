"""The exponential distribution. To add a family, copy this file and read `Family`'s docstring."""

from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_positive
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.log_space import LogTails, tails_of_hazard
from fnops._special.logs import log_quotient, safe_log, unit_deviance
from fnops._special.quick_log import quick_log
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Partials
from fnops.distributions._noise import uniform


class Exponential(Family):
    """The waiting time for an event that comes at `rate`.

    Examples:
        >>> print(fnops.distributions.Exponential(4.0).mean())
        0.25
    """

    rate: Array

    _requirements = "`rate` must be finite and above 0"
    _handles_infinity = True  # This only saves time. Leave it out of a new family.

    def __init__(self, rate: ArrayLike) -> None:
        self._set_parameters(rate=rate)

    def log_prob(self, x: ArrayLike) -> Array:
        return exponential_log_prob(x, self.rate)

    def _log_density(self, x: Array) -> Array:
        # `quick_log` only saves time. A new family starts with `jnp.log`.
        return quick_log(self.rate) - self.rate * x

    def _partials(self, x: Array) -> Partials:
        return {"x": -self.rate, "rate": safe_reciprocal(self.rate) - x}

    def _valid(self) -> Array:
        return is_positive(self.rate)

    def _bounds(self) -> tuple[float, None]:
        return 0.0, None

    def _sample(self, key: Array, shape: Shape) -> Array:
        u = uniform(key, shape, self._dtype)
        return -u.flipped().log() * self._mean()  # The quantile, `-log(1 - u) / rate`.

    def _mean(self) -> Array:
        return safe_reciprocal(self.rate)

    def _variance(self) -> Array:
        return jnp.square(self._mean())

    def _mode(self) -> float:
        return 0.0

    def _entropy(self) -> Array:
        return 1 - safe_log(self.rate)

    def _cdf(self, x: Array) -> Array:
        return -jnp.expm1(-self.rate * x)

    def _tails(self, x: Array) -> LogTails:
        return tails_of_hazard(self.rate * x, safe_log(self.rate) + safe_log(x))

    def _quantile(self, log_cdf: Array, log_survival: Array) -> Array:
        return -log_survival * self._mean()

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        rate_change = other.rate - self.rate
        return [log_quotient(self.rate, other.rate), self.rate * (y - x), rate_change * y]

    def _kl(self, other: Self) -> Array:
        return unit_deviance(other.rate, self.rate)  # `r - 1 - log(r)`, for the ratio `r` of rates.


@op()
def exponential_log_prob(x: ArrayLike, rate: ArrayLike) -> Array:
    """`log(rate) - rate * x`, for `x` from 0.

    Examples:
        >>> value = fnops.distributions.exponential_log_prob(2.0, 1.0)
        >>> print(f"{value:.4f}")
        -2.0000
    """
    return Exponential._eval_log_prob(x, rate=rate)
