"""Sets of real numbers."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter
from fnops._core.errors import error_context
from fnops._core.promotion import promote
from fnops._core.shapes import broadcast_shape, pad_rank
from fnops.bijectors import Bijector, Chain, Exp
from fnops.constraints._constraint import BuiltIn, Constraint
from fnops.constraints._onto_interval import OntoInterval


class Real(BuiltIn):
    """The finite numbers.

    Examples:
        >>> print(fnops.constraints.real.contains([-3.0, jnp.inf]))
        [ True False]
    """

    def bijector(self) -> Bijector:
        return Chain([])

    def _contains(self, x: Array) -> Array:
        return jnp.isfinite(x)

    def _constrain(self, u: Array) -> Array:
        return u

    def __repr__(self) -> str:
        return "real"


class Positive(BuiltIn):
    """The finite numbers above 0. The bijector is `Exp`.

    Examples:
        >>> print(fnops.constraints.positive.bijector().forward(0.0))
        1.0
    """

    def bijector(self) -> Bijector:
        return Exp()

    def _contains(self, x: Array) -> Array:
        return (x > 0) & (x < jnp.inf)

    def _excludes(self, x: Array) -> Array:
        return (x < 0) | ~jnp.isfinite(x)

    def _constrain(self, u: Array) -> Array:
        info = jnp.finfo(u.dtype)
        limits = math.ceil(math.log(info.tiny)), math.floor(math.log(info.max))
        return jnp.exp(jnp.where(u < limits[0], limits[0], jnp.where(u > limits[1], limits[1], u)))

    def _extent(self) -> tuple[float, float]:
        return 0.0, jnp.inf

    def __repr__(self) -> str:
        return "positive"


class Bounded(BuiltIn):
    """What intervals of reals and of integers share."""

    low: Array
    high: Array

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self._set(low=parameter("low", low), high=parameter("high", high))
        rank = len(broadcast_shape(low=self.low.shape, high=self.high.shape))
        self._set(**pad_rank(vars(self), rank))

    def _contains(self, x: Array) -> Array:
        return ~self._excludes(x) & (self.low <= self.high)

    def _excludes(self, x: Array) -> Array:
        return (x < self.low) | (x > self.high) | ~jnp.isfinite(x)

    def _extent(self) -> tuple[Array, Array]:
        return self.low, self.high


class Interval(Bounded):
    def bijector(self) -> Bijector:
        return OntoInterval(self.low, self.high)

    def _constrain(self, u: Array) -> Array:
        x, low, high = promote(self.bijector().forward(u), self.low, self.high)
        fixed_x, low, high = lax.stop_gradient((x, low, high))
        # A CPU flushes the neighbours of 0, which are subnormal, to 0.
        tiny = jnp.finfo(x.dtype).tiny
        low = jnp.maximum(jnp.nextafter(low, high), low + tiny)
        high = jnp.minimum(jnp.nextafter(high, low), high - tiny)
        inside = jnp.clip(fixed_x, low, high)
        # The gradient stays, since a value on an edge still moves with its bound.
        return jnp.where(jnp.isinf(fixed_x), inside, x + (inside - fixed_x))

    def __repr__(self) -> str:
        return f"interval({self.low}, {self.high})"


real: Constraint = Real()
"""The finite numbers. The bijector is the identity."""

positive: Constraint = Positive()
"""The finite numbers above 0. The bijector is `Exp`."""


def interval(low: ArrayLike, high: ArrayLike) -> Constraint:
    """The finite numbers from `low` to `high`, both included. Either bound may be infinite.

    The bijector is a stretched sigmoid between two finite bounds, and `low + exp(u)` or
    `high - exp(-u)` beside one.

    Examples:
        >>> print(fnops.constraints.interval([1.0, 1.0], [5.0, jnp.inf]).bijector().forward(0.0))
        [3. 2.]
    """
    with error_context("interval"):
        return Interval(parameter("low", low), parameter("high", high))
