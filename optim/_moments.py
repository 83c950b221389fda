"""What keeps moving averages within the range of their dtype."""

import math

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.values import flush_subnormals


def squarable(g: Array) -> Array:
    """`g`, clipped to where its square is finite: 1.3e19 in float32. An infinity becomes NaN.

    An average of squares that overflowed once would stay infinite, and freeze its weight.
    """
    if jnp.iscomplexobj(g):
        return lax.complex(squarable(g.real), squarable(g.imag))
    largest = 0.7 * math.sqrt(jnp.finfo(g.dtype).max)
    return jnp.clip(g, -largest, largest) + 0 * g


def settled(average: Array) -> Array:
    """`average`, or 0 once it has decayed below the normal numbers, as it is on a CPU or a TPU.

    On a GPU it would stop just above 0, and a trust ratio would blow that up into steps for ever.
    """
    return flush_subnormals(average)
