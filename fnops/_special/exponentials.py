"""Exponentials with their leading terms kept apart, so that callers can cancel those exactly."""

import math

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import masked
from fnops._special.exact import high_half, product_minus, to_bits
from fnops._special.series import LOG_2_HIGH, LOG_2_LOW, by_precision, polynomial


@custom_jvp
def subtract_max(logits: Array, max_logit: Array) -> Array:
    """`logits - max_logit`, and 0 where both are infinite. `max_logit` gets no derivative."""
    return jnp.where(logits == max_logit, 0, logits - max_logit)


subtract_max.defjvps(lambda tangent, *_: tangent, None)


def exp_remainder(x: Array) -> Array:
    """`exp(x) - 1 - x`, precise near 0."""
    small = jnp.abs(x) < 0.5
    near = masked(small, x)
    return jnp.where(small, near * near * _taylor_from(2, near), (jnp.exp(x) - 1) - x)


def exp_or_infinity(x: Array) -> Array:
    """`exp(x)`, with derivative 0 where it overflows."""
    overflows = x > math.log(jnp.finfo(x.dtype).max) - 1e-5
    return jnp.where(overflows, jnp.inf, jnp.exp(masked(~overflows, x)))


def min_exponent(x: Array) -> float:
    """A negative number whose exponential is safely above underflow in the dtype of `x`."""
    return by_precision(x, -80.0, -700.0)


def exp_parts(x: Array) -> tuple[Array, Array]:
    """`exp(x)` as a constant high part and a low part, whose sum has two more digits than `exp`.

    `x` must not be positive. Below `min_exponent` both are 0.
    """
    in_range = ~(x < min_exponent(x))
    x = masked(in_range, x)
    exponent = lax.stop_gradient(jnp.round(x / math.log(2)))
    r, correction = x - exponent * LOG_2_HIGH, exponent * -LOG_2_LOW
    cubic = r * r * r * _taylor_from(3, r)
    rough = 1 + r + r * r / 2 + cubic
    high = high_half(rough)
    low = product_minus(r / 2, r, (high - 1) - r) + cubic
    low += rough * correction * _taylor_from(1, correction)
    one = to_bits(jnp.ones_like(x))
    power = one + (exponent.astype(one.dtype) << jnp.finfo(x.dtype).nmant)
    scale = masked(in_range, lax.bitcast_convert_type(power, x.dtype))
    return high * scale, low * scale


def _taylor_from(first: int, x: Array) -> Array:
    """The terms of `exp(x)` from `x**first` on, divided by that power, for `|x|` below 1/2."""
    return polynomial(x, [1 / math.factorial(k) for k in range(first, by_precision(x, 10, 17))])
