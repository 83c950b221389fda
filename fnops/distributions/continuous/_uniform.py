"""The continuous uniform distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_positive
from fnops._special.exact import double_difference
from fnops._special.logs import log_quotient
from fnops._special.quick_log import quick_log
from fnops._special.quotients import safe_log, safe_reciprocal
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Partials
from fnops.distributions._noise import uniform


@op()
def uniform_log_prob(x: ArrayLike, low: ArrayLike, high: ArrayLike) -> Array:
    """`-log(high - low)`, for `x` from `low` to `high`, both included.

    Examples:
        >>> value = fnops.distributions.uniform_log_prob(1.0, 0.0, 2.0)
        >>> print(f"{value:.4f}")
        -0.6931
    """
    return Uniform._evaluate(x, low=low, high=high)


class Uniform(Family):
    """The flat distribution between two bounds. Its mode is NaN.

    Examples:
        >>> print(fnops.distributions.Uniform(0.0, 2.0).cdf(0.5))
        0.25
    """

    low: Array
    high: Array

    _needs = "`low` and `high` must be finite, and `low` below `high`"
    _takes_infinity = True
    _lengths = ("low", "high")

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self._keep(low=low, high=high)

    def log_prob(self, x: ArrayLike) -> Array:
        return uniform_log_prob(x, self.low, self.high)

    def _valid(self) -> Array:
        return is_positive(self.high - self.low)

    def _bounds(self) -> tuple[Array, Array]:
        return self.low, self.high

    def _spread(self) -> Array:
        return self.high - self.low

    def _log_density(self, x: Array) -> Array:
        return jnp.where(jnp.isnan(x), x, -quick_log(self.high - self.low))

    def _partials(self, x: Array) -> Partials:
        height = safe_reciprocal(self.high - self.low)
        return {"x": jnp.zeros_like(x), "low": height, "high": -height}

    def _sample(self, key: Array, shape: Shape) -> Array:
        level, width = uniform(key, shape, self._dtype), self.high - self.low
        # As with `jax.random.uniform`, a draw from 0 to 1 never rounds to 1.
        least = jnp.finfo(self._dtype).epsneg * jnp.minimum(jnp.abs(self.high) / width, 1)
        above = jnp.maximum(level.above, lax.stop_gradient(least))
        return jnp.where(level.is_low, self.low + width * level.below, self.high - width * above)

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

    def _kl(self, other: Self) -> Array:
        gap = double_difference(other.high, other.low, self.high, self.low)
        value = log_quotient(other.high - other.low, self.high - self.low, gap)
        return jnp.where((self.low < other.low) | (self.high > other.high), jnp.inf, value)
