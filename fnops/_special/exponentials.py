"""Exponentials whose leading terms are kept apart, so that they can cancel exactly."""

import math

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import masked
from fnops._special.exact import high_half, product_minus, to_bits
from fnops._special.series import LOG_2_HIGH, LOG_2_LOW, by_precision, polynomial


@custom_jvp
def subtract_max(logits: Array, top: Array) -> Array:
    """`logits - top` for a constant `top`, and 0 rather than NaN where both are infinite."""
    return jnp.where(logits == top, 0, logits - top)


subtract_max.defjvps(lambda tangent, *_: tangent, None)


def exp_remainder(x: Array) -> Array:
    """`exp(x) - 1 - x`."""
    small = jnp.abs(x) < 0.5
    near = masked(small, x)
    return jnp.where(small, near * near * _series_from(2, near), (jnp.exp(x) - 1) - x)


def min_exponent(x: Array) -> float:
    """A number whose exponential the dtype of `x` still holds, with some room."""
    return by_precision(x, -80.0, -700.0)


def exp_parts(x: Array) -> tuple[Array, Array]:
    """`exp(x)` as a constant and a small rest, whose sum has two more digits than either.

    `x` must not be positive. Below `min_exponent` both are 0.
    """
    kept = ~(x < min_exponent(x))
    x = masked(kept, x)
    twos = lax.stop_gradient(jnp.round(x / math.log(2)))
    r, correction = x - twos * LOG_2_HIGH, twos * -LOG_2_LOW
    cubic = r * r * r * _series_from(3, r)
    rough = 1 + r + r * r / 2 + cubic
    high = high_half(rough)
    low = product_minus(r / 2, r, (high - 1) - r) + cubic
    low += rough * correction * _series_from(1, correction)
    one = to_bits(jnp.ones_like(x))
    power = one + (twos.astype(one.dtype) << jnp.finfo(x.dtype).nmant)
    scale = masked(kept, lax.bitcast_convert_type(power, x.dtype))
    return high * scale, low * scale


def _series_from(first: int, x: Array) -> Array:
    """The terms of `exp(x)` from `x**first` on, divided by that power, for `|x|` below 1/2."""
    return polynomial(x, [1 / math.factorial(k) for k in range(first, by_precision(x, 10, 17))])
