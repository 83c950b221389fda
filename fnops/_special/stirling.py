"""What is left of `lgamma` and `digamma` without the large terms, which callers cancel by hand.

This is the saddle-point form of Loader, "Fast and Accurate Computation of Binomial Probabilities"
(2000). Stirling's series needs a large argument, so a small one is first shifted up by the
recurrence `gamma(a + 1) = a * gamma(a)`.
"""

import functools
import math
import operator

import jax.numpy as jnp
from jax import Array

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import masked
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.logs import deviance, is_zero, log_quotient
from fnops._special.series import by_precision, polynomial
from fnops._tuning.hints import keep_fused

# The coefficient of a**(1 - 2k) is B(2k) / (2k (2k - 1)), where B are the Bernoulli numbers.
_COEFFICIENTS = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


@custom_jvp
def stirling_remainder(a: Array) -> Array:
    """`lgamma(a + 1) - a * log(a) + a`, which is about `log(2 pi a) / 2`, for `a >= 0`."""
    shift, small, b = _shift_up(a)
    inverse = keep_fused(1 / b)
    product = functools.reduce(operator.mul, ((a + i) * inverse for i in range(1, shift)))
    main = jnp.log(jnp.where(small, b / (product * product), b)) / 2 + math.log(2 * math.pi) / 2
    rest = masked(small, -a * jnp.log(jnp.maximum(a * inverse, jnp.finfo(a.dtype).tiny)) - shift)
    return masked(~is_zero(a), main + rest + _series(inverse))


stirling_remainder.defjvps(lambda da, _, a: -da * log_minus_digamma(a, subtract_pole=True))


def stirling_remainder_of_count(k: Array) -> Array:
    """`stirling_remainder` for whole numbers, at half the cost.

    The smallest counts come from a table, and so have no derivative.
    """
    value = jnp.log(k) / 2 + (math.log(2 * math.pi) / 2 + _series(keep_fused(1 / k)))
    for i in range(_series_threshold(k)):
        value = jnp.where(k == i, math.lgamma(i + 1) - i * math.log(i or 1) + i, value)
    return value


def log_minus_digamma(a: Array, subtract_pole: bool = False) -> Array:
    """`log(a) - digamma(a)`, which is about `1 / (2 a)`. `subtract_pole` takes `1 / a` off."""
    shift, small, b = _shift_up(a)
    inverse, low = safe_reciprocal(b), jnp.where(small, a, 1)
    derivative = [(2 * k + 1) * c for k, c in enumerate(_coefficients(a))]
    value = inverse * (0.5 + inverse * polynomial(inverse * inverse, derivative))
    recurrence = log_quotient(low, low + shift) + sum(1 / (low + i) for i in range(1, shift))
    pole = -masked(~small, inverse) if subtract_pole else masked(small, safe_reciprocal(a))
    return value + masked(small, recurrence) + pole


def stirling_difference(a: Array, b: Array, gap: Array) -> Array:
    """`stirling_remainder(a) - stirling_remainder(b)` for positive numbers.

    `gap` is `a - b`. The error shrinks with it.
    """
    near = jnp.abs(gap) < 0.3 * b
    shift, d = _series_threshold(a), masked(near, gap)
    small = b < 2 * shift
    low, high = jnp.where(small, b, 1), jnp.where(small, b + shift, b)
    h = masked(small, d)
    # This is the product of `1 + h / (low + i)`, minus 1.
    product = functools.reduce(
        lambda x, y: x + y + x * y, (h / (low + i) for i in range(1, shift + 1))
    )
    recurrence = (low + h) * -jnp.log1p(h / low) + h * jnp.log1p(shift / low)
    recurrence += (low + shift + h) * jnp.log1p(h / (low + shift)) - jnp.log1p(product)
    value = jnp.log1p(d / high) / 2 + _series_difference(high, d) + recurrence
    return jnp.where(near, value, stirling_remainder(a) - stirling_remainder(b))


def lgamma_difference(a: Array, b: Array, gap: Array) -> Array:
    """`lgamma(a) - lgamma(b) - gap * log(b)`, where `gap` is `a - b`."""
    return deviance(a, b, -gap) - log_quotient(a, b, gap) + stirling_difference(a, b, gap)


def lgamma_half_step(a: Array) -> Array:
    """`lgamma(a + 1/2) - lgamma(a) - log(a) / 2`, which is about `-1 / (8 a)`."""
    shift, small, b = _shift_up(a)
    inverse, low = safe_reciprocal(b), jnp.where(small, a, 1)
    coefficients = [(2.0 ** (-1 - 2 * k) - 2) * c for k, c in enumerate(_coefficients(a))]
    product = functools.reduce(operator.mul, ((low + i) / (low + i + 0.5) for i in range(1, shift)))
    product /= low + 0.5
    recurrence = jnp.log(low * (low + shift) * product * product) / 2
    return inverse * polynomial(inverse * inverse, coefficients) + masked(small, recurrence)


def lgamma_step_difference(a: Array, b: Array, gap: Array, step: Array | float) -> Array:
    """`lgamma(t + step) - lgamma(t) - step * log(t)` at `t = a`, minus the same at `t = b`.

    `gap` is `a - b`, and at most half of `b`. The error shrinks with it.
    """
    remainders = stirling_difference(a + step, b + step, gap) - stirling_difference(a, b, gap)
    log_ratio = log_quotient(1 + step / a, 1 + step / b, -(step / a) * (gap / b))
    return remainders + (gap * jnp.log1p(step / a) + (b + (step - 1)) * log_ratio)


def _series_threshold(a: Array) -> int:
    """The least argument at which the series reaches the precision of the dtype."""
    return by_precision(a, 3, 10)


def _coefficients(a: Array) -> tuple[float, ...]:
    return _COEFFICIENTS[: by_precision(a, 4, 7)]


def _shift_up(a: Array) -> tuple[int, Array, Array]:
    """The size of the shift, where `a` needs it, and `a` after it."""
    shift = _series_threshold(a)
    return shift, a < shift, jnp.where(a < shift, a + shift, a)


def _series(inverse: Array) -> Array:
    """Stirling's series at `1 / inverse`."""
    return inverse * polynomial(inverse * inverse, _coefficients(inverse))


def _series_difference(b: Array, gap: Array) -> Array:
    """The series at `b + gap` minus that at `b`, by Horner's rule for a divided difference."""
    u, v = 1 / (b + gap), 1 / b
    value, divided_difference = jnp.zeros_like(u), jnp.zeros_like(u)
    for coefficient in _coefficients(b)[::-1]:
        value, divided_difference = value * u * u + coefficient, divided_difference * v * v + value
    return -gap * u * v * (value + v * (u + v) * divided_difference)
