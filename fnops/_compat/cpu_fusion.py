"""Keeps a costly operation inside the CPU loop that reads it. Needed before jax 0.12.2.

Those versions may write the result of a division or an exponential to memory, unless its only
reader is a cheap operation.
"""

import jax.numpy as jnp
from jax import Array, lax


def cheap_identity(x: Array) -> Array:
    """Rounds `x` to the precision that it already has. XLA does not remove this operation."""
    info = jnp.finfo(x.dtype)
    return lax.reduce_precision(x, info.nexp, info.nmant)
