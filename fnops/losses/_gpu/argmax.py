"""A maximum and its place from one pass over the entries."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def max_and_argmax(x: Array, axis: int) -> tuple[Array, Array]:
    """Both keep the axis, with size 1. If the maximum is NaN, its place is arbitrary."""

    def larger(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        return lax.max(a[0], b[0]), lax.select(wins, a[1], b[1])

    places = jnp.zeros_like(x, jnp.int32) + lax.broadcasted_iota(jnp.int32, x.shape, axis)
    identities = np.array(-np.inf, x.dtype), np.int32(2**31 - 1)
    top, place = lax.reduce((x, places), identities, larger, (axis,))
    return jnp.expand_dims(top, axis), jnp.expand_dims(place, axis)
