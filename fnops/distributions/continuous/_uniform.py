"""The continuous uniform distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_positive
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.exact import double_difference
from fnops._special.log_space import LogTails
from fnops._special.logs import log_quotient, safe_log
from fnops._special.quick_log import quick_log
from fnops.distributions._cpu import two_reciprocals
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Partials
from fnops.distributions._noise import uniform


class Uniform(Family):
    """The flat distribution between two bounds. Its mode is NaN.

    Examples:
        >>> print(fnops.distributions.Uniform(0.0, 2.0).cdf(0.5))
        0.25
    """

    low: Array
    high: Array

    _requirements = "`low` and `high` must be finite, and `low` below `high`"
    _handles_infinity = True
    _scales_with_x = ("low", "high")

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self._set_parameters(low=low, high=high)

    def log_prob(self, x: ArrayLike) -> Array:
        return uniform_log_prob(x, self.low, self.high)

    def _log_density(self, x: Array) -> Array:
        return jnp.where(jnp.isnan(x), x, -quick_log(self.high - self.low))

    def _partials(self, x: Array) -> Partials:
        density, same_density = two_reciprocals(self.high - self.low)
        return {"x": jnp.zeros_like(x), "low": density, "high": -same_density}

    def _valid(self) -> Array:
        return is_positive(self.high - self.low)

    def _bounds(self) -> tuple[Array, Array]:
        return self.low, self.high

    def _width(self) -> Array:
        return self.high - self.low

    def _sample(self, key: Array, shape: Shape) -> Array:
        u, width = uniform(key, shape, self._dtype), self.high - self.low
        # As with `jax.random.uniform`, a draw from 0 to 1 never rounds to 1.
        min_complement = jnp.finfo(self._dtype).epsneg * jnp.minimum(jnp.abs(self.high) / width, 1)
        complement = jnp.maximum(u.complement, lax.stop_gradient(min_complement))
        return jnp.where(
            u.is_lower_half, self.low + width * u.value, self.high - width * complement
        )

    def _mean(self) -> Array:
        return self.low / 2 + self.high / 2

    def _variance(self) -> Array:
        return jnp.square(self.high - self.low) / 12

    def _mode(self) -> float:
        return jnp.nan

    def _entropy(self) -> Array:
        return safe_log(self.high - self.low)

    def _cdf(self, x: Array) -> Array:
        return (x - self.low) * safe_reciprocal(self.high - self.low)

    def _tails(self, x: Array) -> LogTails:
        is_lower = x - self.low < self.high - x
        distance = jnp.abs(jnp.where(is_lower, x - self.low, self.high - x))
        return LogTails.of_one(is_lower, log_quotient(distance, self._width()))

    def _quantile(self, log_cdf: Array, log_survival: Array) -> Array:
        distance = self._width() * jnp.exp(LogTails(log_cdf, log_survival).smaller)
        return jnp.where(log_cdf < log_survival, self.low + distance, self.high - distance)

    def _kl(self, other: Self) -> Array:
        width_change = double_difference(other.high, other.low, self.high, self.low)
        value = log_quotient(other.high - other.low, self.high - self.low, width_change)
        return jnp.where((self.low < other.low) | (self.high > other.high), jnp.inf, value)


@op()
def uniform_log_prob(x: ArrayLike, low: ArrayLike, high: ArrayLike) -> Array:
    """`-log(high - low)`, for `x` from `low` to `high`, both included.

    Examples:
        >>> value = fnops.distributions.uniform_log_prob(1.0, 0.0, 2.0)
        >>> print(f"{value:.4f}")
        -0.6931
    """
    return Uniform._eval_log_prob(x, low=low, high=high)
