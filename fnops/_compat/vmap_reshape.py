"""A reshape that works under `vmap` on an Explicit mesh. Needed on jax 0.10.2."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import NamedSharding


def replicated_reshape(x: Array, shape: Sequence[int]) -> Array:
    """A reshape to a result that is not split. Under `vmap`, jax 0.10.2 must be told so."""
    mesh = jax.typeof(x).sharding.mesh
    return jnp.reshape(
        x, shape, out_sharding=NamedSharding(mesh, jax.P()) if mesh.explicit_axes else None
    )
