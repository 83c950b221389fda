"""Sums and products that keep what rounding would lose, after Dekker (Numer. Math. 18, 1971).

Numbers are split by masking their bits, which no fused multiply-add or rewrite by XLA can undo.
Sums whose order matters are wrapped in `no_reassociate`.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._special.magnitudes import floor_pow2, pow2_reciprocal


def to_bits(x: Array) -> Array:
    """The bits of a float, as a signed integer."""
    return lax.bitcast_convert_type(lax.stop_gradient(x), np.dtype(f"int{x.dtype.itemsize * 8}"))


def high_half(x: Array) -> Array:
    """The leading half of the digits of `x`, as a constant. The product of two such is exact."""
    dropped = jnp.finfo(x.dtype).nmant // 2 + 1
    return lax.bitcast_convert_type(to_bits(x) & -(1 << dropped), x.dtype)


def no_reassociate(x: Array) -> Array:
    """Returns `x`, in a form that XLA cannot merge with the sum that reads it.

    XLA turns `(x + a) + b` into `x + (a + b)` if `a` and `b` are constants, as closed-over arrays
    are. `reduce_precision` would not help, since a GPU's compiler drops it first. A barrier would
    stop fusion.
    """
    return jnp.where(jnp.isnan(x), -x, x)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """`a + b` as rounded, and the rounding error, as a constant."""
    total, a_is_larger = no_reassociate(a + b), jnp.abs(a) >= jnp.abs(b)
    return total, lax.stop_gradient(jnp.where(a_is_larger, b - (total - a), a - (total - b)))


def sum_parts(x: Array) -> tuple[Array, Array]:
    """Sums non-negative numbers over the last axis, which it keeps, into a high and a low part.

    The high part is an exact sum and a constant. The low part carries the derivatives.
    """
    unit, steps = floor_pow2(x.sum(-1, keepdims=True)), 2.0 ** (jnp.finfo(x.dtype).nmant - 3)
    coarse = jnp.round(x * pow2_reciprocal(unit) * steps) / steps * unit  # These add exactly.
    coarse = lax.stop_gradient(coarse)
    return coarse.sum(-1, keepdims=True), (x - coarse).sum(-1, keepdims=True)


def product_minus(a: Array, b: Array, c: Array) -> Array:
    """`a * b - c`, precise even if the two nearly cancel."""
    a_high, b_high = high_half(a), high_half(b)
    a_low, b_low = a - a_high, b - b_high
    return ((no_reassociate(a_high * b_high - c) + a_high * b_low) + a_low * b_high) + a_low * b_low


def product_difference(a: Array, b: Array, c: Array, d: Array) -> Array:
    """`a * b - c * d`, computed with 1.5 times the digits of the dtype."""
    rough = high_half(c * d)
    return no_reassociate(product_minus(a, b, rough)) - no_reassociate(product_minus(c, d, rough))


def double_difference(a: Array, b: Array, c: Array, d: Array) -> Array:
    """`(a - b) - (c - d)`, precise whichever two of them are close."""
    (first, first_error), (second, second_error) = two_sum(a, -b), two_sum(c, -d)
    return no_reassociate(first - second) + (first_error - second_error)
