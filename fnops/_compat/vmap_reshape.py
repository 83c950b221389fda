"""A reshape that works under `vmap` on an Explicit mesh. Needed on every jax so far.

If the mapped axis is sharded, JAX cannot infer the sharding of a reshape that both splits and
merges the other axes, and raises an error. jax 0.10.2 refuses some simpler reshapes too.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import NamedSharding


def replicated_reshape(x: Array, shape: Sequence[int]) -> Array:
    """Reshapes `x`, and tells JAX that no axis of the result is sharded."""
    mesh = jax.typeof(x).sharding.mesh
    sharding = NamedSharding(mesh, jax.P()) if mesh.explicit_axes else None
    return jnp.reshape(x, shape, out_sharding=sharding)
