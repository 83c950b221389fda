"""Sums and products that keep what rounding would lose, after Dekker (Numer. Math. 18, 1971).

Numbers are split by masking their bits, which no fused multiply-add or rewrite by XLA can undo.
Sums whose order matters are marked as `no_reassociate`.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._special.magnitudes import pow2_scale


def to_bits(x: Array) -> Array:
    return lax.bitcast_convert_type(lax.stop_gradient(x), np.dtype(f"int{x.dtype.itemsize * 8}"))


def high_half(x: Array) -> Array:
    """The leading half of the digits of `x`, as a constant. A product of two such is exact."""
    dropped = jnp.finfo(x.dtype).nmant // 2 + 1
    return lax.bitcast_convert_type(to_bits(x) & -(1 << dropped), x.dtype)


def no_reassociate(x: Array) -> Array:
    """`x`, which XLA cannot merge with the sum that reads it.

    It turns `(x + a) + b` into `x + (a + b)` if `a` and `b` are constants, as closed-over arrays
    are. A GPU's compiler drops `reduce_precision` before it does so, and a barrier stops fusion.
    """
    return jnp.where(jnp.isnan(x), -x, x)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """`a + b` as rounded, and what the rounding lost, as a constant."""
    total, first = no_reassociate(a + b), jnp.abs(a) >= jnp.abs(b)
    return total, lax.stop_gradient(jnp.where(first, b - (total - a), a - (total - b)))


def sum_parts(x: Array) -> tuple[Array, Array]:
    """The sum of numbers from 0 along the last axis, kept, as a constant and a small rest."""
    scale = pow2_scale(x.sum(-1, keepdims=True))
    steps = 2.0 ** (jnp.finfo(x.dtype).nmant - 3)
    coarse = lax.stop_gradient(jnp.round(x * scale * steps) / steps / scale)  # These add exactly.
    return coarse.sum(-1, keepdims=True), (x - coarse).sum(-1, keepdims=True)


def product_minus(a: Array, b: Array, c: Array) -> Array:
    """`a * b - c`, right even if the two nearly cancel."""
    a_high, b_high = high_half(a), high_half(b)
    a_low, b_low = a - a_high, b - b_high
    return ((no_reassociate(a_high * b_high - c) + a_high * b_low) + a_low * b_high) + a_low * b_low


def product_difference(a: Array, b: Array, c: Array, d: Array) -> Array:
    """`a * b - c * d`, with half as many digits again as the products have."""
    rough = high_half(c * d)
    return no_reassociate(product_minus(a, b, rough)) - no_reassociate(product_minus(c, d, rough))


def double_difference(a: Array, b: Array, c: Array, d: Array) -> Array:
    """`(a - b) - (c - d)`, right whichever two are close."""
    (first, first_lost), (second, second_lost) = two_sum(a, -b), two_sum(c, -d)
    return no_reassociate(first - second) + (first_lost - second_lost)
