"""What is left of `lgamma` and `digamma` without the large terms, which callers cancel by hand.

This is the saddle-point form of Loader, "Fast and Accurate Computation of Binomial Probabilities"
(2000). Small arguments are first raised by `gamma(a + 1) = a * gamma(a)`, for Stirling's series.
"""

import functools
import math
import operator

import jax.numpy as jnp
from jax import Array

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import masked
from fnops._special.logs import deviance, is_zero, log_quotient
from fnops._special.quotients import safe_reciprocal
from fnops._special.series import by_precision, polynomial
from fnops._tuning.hints import keep_fused

# B(2k) / (2k (2k - 1)), the coefficient of a**(1 - 2k), with B the Bernoulli numbers.
_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


@custom_jvp
def stirling_remainder(a: Array) -> Array:
    """`lgamma(a + 1) - a * log(a) + a`, which is about `log(2 pi a) / 2`, for `a` from 0."""
    steps, small, b = _raised(a)
    inverse = keep_fused(1 / b)
    product = functools.reduce(operator.mul, ((a + i) * inverse for i in range(1, steps)))
    main = jnp.log(jnp.where(small, b / (product * product), b)) / 2 + math.log(2 * math.pi) / 2
    rest = masked(small, -a * jnp.log(jnp.maximum(a * inverse, jnp.finfo(a.dtype).tiny)) - steps)
    return masked(~is_zero(a), main + rest + _remainder(inverse))


stirling_remainder.defjvps(lambda da, _, a: -da * log_minus_digamma(a, less_pole=True))


def stirling_remainder_of_count(k: Array) -> Array:
    """`stirling_remainder` for whole numbers, at half the cost. It has no derivative at the smallest."""
    value = jnp.log(k) / 2 + (math.log(2 * math.pi) / 2 + _remainder(keep_fused(1 / k)))
    for i in range(_steps(k)):
        value = jnp.where(k == i, math.lgamma(i + 1) - i * math.log(i or 1) + i, value)
    return value


def log_minus_digamma(a: Array, less_pole: bool = False) -> Array:
    """`log(a) - digamma(a)`, which is about `1 / (2 a)`; with `less_pole`, minus `1 / a`."""
    steps, small, b = _raised(a)
    inverse, low = safe_reciprocal(b), jnp.where(small, a, 1)
    slopes = [(2 * k + 1) * c for k, c in enumerate(_coefficients(a))]
    value = inverse * (0.5 + inverse * polynomial(inverse * inverse, slopes))
    climbed = log_quotient(low, low + steps) + sum(1 / (low + i) for i in range(1, steps))
    pole = -masked(~small, inverse) if less_pole else masked(small, safe_reciprocal(a))
    return value + masked(small, climbed) + pole


def stirling_difference(a: Array, b: Array, gap: Array) -> Array:
    """`stirling(a) - stirling(b)` for positive numbers, with an error that shrinks with `gap`."""
    near = jnp.abs(gap) < 0.3 * b
    steps, d = _steps(a), masked(near, gap)
    small = b < 2 * steps
    low, high = jnp.where(small, b, 1), jnp.where(small, b + steps, b)
    step = masked(small, d)
    # The product of `1 + step / (low + i)`, less 1.
    growth = functools.reduce(
        lambda g, h: g + h + g * h, (step / (low + i) for i in range(1, steps + 1))
    )
    climbed = (low + step) * -jnp.log1p(step / low) + step * jnp.log1p(steps / low)
    climbed += (low + steps + step) * jnp.log1p(step / (low + steps)) - jnp.log1p(growth)
    value = jnp.log1p(d / high) / 2 + _remainder_gap(high, d) + climbed
    return jnp.where(near, value, stirling_remainder(a) - stirling_remainder(b))


def lgamma_difference(a: Array, b: Array, gap: Array) -> Array:
    """`lgamma(a) - lgamma(b) - gap * log(b)`, where `gap` is `a - b`."""
    return deviance(a, b, -gap) - log_quotient(a, b, gap) + stirling_difference(a, b, gap)


def lgamma_half_step(a: Array) -> Array:
    """`lgamma(a + 1/2) - lgamma(a) - log(a) / 2`, which is about `-1 / (8 a)`."""
    steps, small, b = _raised(a)
    inverse, low = safe_reciprocal(b), jnp.where(small, a, 1)
    coefficients = [(2.0 ** (-1 - 2 * k) - 2) * c for k, c in enumerate(_coefficients(a))]
    product = functools.reduce(operator.mul, ((low + i) / (low + i + 0.5) for i in range(1, steps)))
    product /= low + 0.5
    climbed = jnp.log(low * (low + steps) * product * product) / 2
    return inverse * polynomial(inverse * inverse, coefficients) + masked(small, climbed)


def _steps(a: Array) -> int:
    """From where on the series is right to the dtype's precision."""
    return by_precision(a, 3, 10)


def _coefficients(a: Array) -> tuple[float, ...]:
    return _SERIES[: by_precision(a, 4, 7)]


def _raised(a: Array) -> tuple[int, Array, Array]:
    steps = _steps(a)
    return steps, a < steps, jnp.where(a < steps, a + steps, a)


def _remainder(inverse: Array) -> Array:
    return inverse * polynomial(inverse * inverse, _coefficients(inverse))


def _remainder_gap(b: Array, gap: Array) -> Array:
    """The series at `b + gap` less that at `b`, by Horner's rule for a divided difference."""
    u, v = 1 / (b + gap), 1 / b
    value, slope = jnp.zeros_like(u), jnp.zeros_like(u)
    for coefficient in _coefficients(b)[::-1]:
        value, slope = value * u * u + coefficient, slope * v * v + value
    return -gap * u * v * (value + v * (u + v) * slope)
