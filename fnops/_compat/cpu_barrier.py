"""A stand-in for `lax.optimization_barrier` on the CPU. Needed before jax 0.11.2.

The CPU compiler of those versions removes barriers before it fuses. It does not copy a division
into several fused loops, though, so it writes the quotient to memory.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def fusion_barrier(x: Array) -> Array:
    """Returns `x`, by a division that XLA cannot simplify. Integers must be below 127."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        return x / jnp.where(jnp.isnan(x), x, 1)
    return lax.rem(x, np.array(127, x.dtype))
