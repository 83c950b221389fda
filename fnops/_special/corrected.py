"""Values that are corrected for rounding, and that keep the derivatives of their formula."""

import jax.numpy as jnp
from jax import Array

from fnops._core.autodiff.custom_jvp import custom_jvp


@custom_jvp
def with_precise_value(rough: Array, precise: Array, usable: Array) -> Array:
    """`precise` where it is usable, with the derivatives of `rough`."""
    return jnp.where(usable, precise, rough)


with_precise_value.defjvp(lambda primals, tangents: (with_precise_value(*primals), tangents[0]))


@custom_jvp
def clip_probability(x: Array) -> Array:
    """Clips a probability that rounding took below 0 or above 1. Its derivative stays 1."""
    return jnp.clip(x, 0, 1)


clip_probability.defjvp(lambda primals, tangents: (clip_probability(*primals), tangents[0]))
