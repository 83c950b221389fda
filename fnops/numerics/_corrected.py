"""Values that are corrected for rounding, and that keep the derivatives of their formula."""

import jax.numpy as jnp
from jax import Array

from fnops._core.rules import custom_jvp


@custom_jvp
def refined(rough: Array, precise: Array, usable: Array) -> Array:
    """`precise` where it is usable, with the derivatives of `rough`."""
    return jnp.where(usable, precise, rough)


refined.defjvp(lambda primals, tangents: (refined(*primals), tangents[0]))


@custom_jvp
def probability(x: Array) -> Array:
    """`x`, which rounding may have taken below 0 or above 1, brought back."""
    return jnp.clip(x, 0, 1)


probability.defjvp(lambda primals, tangents: (probability(*primals), tangents[0]))
