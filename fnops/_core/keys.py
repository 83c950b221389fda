"""Random keys, typed or legacy."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.collectives import AxisName, shard_count
from fnops._core.errors import ArgumentTypeError


def checked_key(key: Any) -> Array:
    """One typed key, from a typed or a legacy one."""
    try:
        if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
            key = jax.random.wrap_key_data(jnp.asarray(key))
        if key.shape == ():
            return key
    except (AttributeError, TypeError, ValueError):
        pass
    raise ArgumentTypeError(f"`key` must be one key, such as `jax.random.key(0)`, got {key!r}")


def example_keys(key: Array, batch: int, axis_name: AxisName) -> Array:
    """A key for each example of this shard: those that one device would give the whole batch."""
    first = 0 if shard_count(axis_name) == 1 else batch * lax.axis_index(axis_name)
    return jax.vmap(jax.random.fold_in, (None, 0))(key, first + jnp.arange(batch, dtype=jnp.int32))
