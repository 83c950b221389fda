"""Sets of whole numbers, which have no bijector."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter
from fnops._core.errors import error_context
from fnops._core.values import is_count
from fnops.bijectors import Bijector
from fnops.constraints._constraint import BuiltIn, Constraint
from fnops.constraints._scalars import Bounded


class NoBijectorError(NotImplementedError, TypeError, ValueError):
    """Code for PyTorch or NumPyro catches the first base class, and code for fnops the others."""


class _Integers(BuiltIn):
    def bijector(self) -> Bijector:
        raise NoBijectorError(f"{self!r} is discrete, so no bijector maps the reals onto it")

    @property
    def _holds_integers(self) -> bool:
        return True


class NonnegativeInteger(_Integers):
    """0, 1, 2 and so on, as integers or floats.

    Examples:
        >>> print(fnops.constraints.nonnegative_integer.contains([2.0, 2.5]))
        [ True False]
    """

    def _contains(self, x: Array) -> Array:
        return is_count(x)

    def _extent(self) -> tuple[float, float]:
        return 0.0, jnp.inf

    def __repr__(self) -> str:
        return "nonnegative_integer"


class IntegerInterval(Bounded, _Integers):
    def _excludes(self, x: Array) -> Array:
        return super()._excludes(x) | (jnp.floor(x) < x)

    def __repr__(self) -> str:
        return f"integer_interval({self.low}, {self.high})"


class Counts(_Integers):
    total_count: Array

    event_ndims: ClassVar = 1

    def _contains(self, x: Array) -> Array:
        return ~self._excludes(x) & is_count(self.total_count)

    def _excludes(self, x: Array) -> Array:
        # Above 2**24 a float32 rounds each count, and so their sum.
        slack = jnp.floor(self.total_count * (jnp.finfo(x.dtype).eps / 2)) * x.shape[-1]
        return ~is_count(x).all(-1) | (jnp.abs(x.sum(-1) - self.total_count) > slack)

    def _extent(self) -> tuple[float, Array]:
        return 0.0, self.total_count[..., None]

    def __repr__(self) -> str:
        return f"multinomial({self.total_count})"


nonnegative_integer: Constraint = NonnegativeInteger()
"""0, 1, 2 and so on, as integers or floats."""


def integer_interval(low: ArrayLike, high: ArrayLike) -> Constraint:
    """The whole numbers from `low` to `high`, both included.

    Examples:
        >>> print(fnops.constraints.integer_interval(0, 3).contains([3, 4]))
        [ True False]
    """
    with error_context("integer_interval"):
        return IntegerInterval(parameter("low", low), parameter("high", high))


def multinomial(total_count: ArrayLike) -> Constraint:
    """Vectors of counts that add up to `total_count`.

    Examples:
        >>> print(fnops.constraints.multinomial(3).contains([[1, 2], [2, 2]]))
        [ True False]
    """
    with error_context("multinomial"):
        return Counts(parameter("total_count", total_count))
