"""A maximum and its index from one pass over the entries."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def max_and_argmax(x: Array, axis: int) -> tuple[Array, Array]:
    """Both results keep the axis, with size 1. If the maximum is NaN, its index is arbitrary."""

    def larger(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        (a_value, a_index), (b_value, b_index) = a, b
        a_wins = (a_value > b_value) | ((a_value == b_value) & (a_index < b_index))
        return lax.max(a_value, b_value), lax.select(a_wins, a_index, b_index)

    indices = jnp.zeros_like(x, jnp.int32) + lax.broadcasted_iota(jnp.int32, x.shape, axis)
    identities = np.array(-np.inf, x.dtype), np.int32(2**31 - 1)
    maximum, index = lax.reduce((x, indices), identities, larger, (axis,))
    return jnp.expand_dims(maximum, axis), jnp.expand_dims(index, axis)
