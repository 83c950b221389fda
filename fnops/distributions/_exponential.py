"""The exponential distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.jit import op
from fnops._core.values import is_positive
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Slopes
from fnops.distributions._noise import uniform
from fnops.numerics._cpu.quick_log import quick_log
from fnops.numerics._logs import deficit, log_quotient
from fnops.numerics._quotients import logarithm, reciprocal


@op()
def exponential_log_prob(x: ArrayLike, rate: ArrayLike) -> Array:
    """`log(rate) - rate * x`, for `x` from 0.

    Examples:
        >>> value = fnops.distributions.exponential_log_prob(2.0, 1.0)
        >>> print(f"{value:.4f}")
        -2.0000
    """
    return Exponential._evaluate(x, rate=rate)


class Exponential(Family):
    """The waiting time for an event that comes at `rate`.

    Examples:
        >>> print(fnops.distributions.Exponential(4.0).mean())
        0.25
    """

    rate: Array

    _needs = "`rate` must be finite and above 0"
    _takes_infinity = True

    def __init__(self, rate: ArrayLike) -> None:
        self._keep(rate=rate)

    def log_prob(self, x: ArrayLike) -> Array:
        return exponential_log_prob(x, self.rate)

    def _valid(self) -> Array:
        return is_positive(self.rate)

    def _bounds(self) -> tuple[float, None]:
        return 0.0, None

    def _density(self, x: Array) -> Array:
        return quick_log(self.rate) - self.rate * x

    def _slopes(self, x: Array) -> Slopes:
        return {"x": -self.rate, "rate": reciprocal(self.rate) - x}

    def _draw(self, key: Array, shape: Shape) -> Array:
        return -uniform(key, shape, self._dtype).mirrored().log() * self._mean()

    def _mean(self) -> Array:
        return reciprocal(self.rate)

    def _variance(self) -> Array:
        return jnp.square(self._mean())

    def _mode(self) -> float:
        return 0.0

    def _entropy(self) -> Array:
        return 1 - logarithm(self.rate)

    def _cdf(self, x: Array) -> Array:
        return -jnp.expm1(-self.rate * x)

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        change = other.rate - self.rate
        return [log_quotient(self.rate, other.rate), self.rate * (y - x), change * y]

    def _kl(self, other: Self) -> Array:
        return deficit(other.rate, self.rate)
