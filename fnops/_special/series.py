"""Polynomials, and constants that series need."""

from collections.abc import Sequence
from typing import TypeVar

import jax.numpy as jnp
from jax import Array

T = TypeVar("T")

# These add up to log(2). The first has 15 bits, so that its product with an exponent is exact.
LOG_2_HIGH, LOG_2_LOW = 0.693145751953125, 1.4286068203094172321e-6


def by_precision(x: Array, single: T, double: T) -> T:
    """`double` if `x` is float64, and otherwise `single`."""
    return double if x.dtype == jnp.float64 else single


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """The sum of `coefficients[k] * x**k` by Horner's rule. It needs at least two coefficients."""
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total
