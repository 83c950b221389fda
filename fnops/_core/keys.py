"""Random keys, typed or legacy."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.errors import ArgumentTypeError
from fnops._sharding.collectives import AxisName, shard_count

# Given a batch of keys of these kinds, `vmap` draws everything from the first key. A draw then
# depends on how the batch is split.
UNMAPPABLE = ("rbg", "unsafe_rbg")


def checked_key(key: Any) -> Array:
    """Checks that `key` is a single key, and converts a legacy key to a typed one."""
    try:
        if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
            key = jax.random.wrap_key_data(jnp.asarray(key))
        if key.shape == ():
            return key
    except (AttributeError, TypeError, ValueError):
        pass
    raise ArgumentTypeError(f"`key` must be one key, such as `jax.random.key(0)`, got {key!r}")


def mappable_key(key: Array) -> Array:
    """Returns a key whose draws, and those of keys derived from it, are the same under `vmap`.

    An `rbg` or `unsafe_rbg` key is hashed into a threefry key. Other typed keys are kept.
    """
    if str(jax.random.key_impl(key)) not in UNMAPPABLE:
        return key
    # The hash uses the key's data. A draw would not do, since the key may already be batched.
    words = jax.random.key_data(key)
    key = jax.random.wrap_key_data(words[:2], impl="threefry2x32")
    return jax.random.fold_in(jax.random.fold_in(key, words[2]), words[3])


def example_keys(key: Array, batch: int, axis_name: AxisName) -> Array:
    """Returns a key for each example of this shard, the same as it would get on one device."""
    offset = 0 if shard_count(axis_name) == 1 else batch * lax.axis_index(axis_name)
    indices = offset + jnp.arange(batch, dtype=jnp.int32)
    return jax.vmap(jax.random.fold_in, (None, 0))(mappable_key(key), indices)
