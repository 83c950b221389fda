"""Random keys, typed or legacy."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.errors import ArgumentTypeError
from fnops._sharding.collectives import AxisName, shard_count

# `vmap` draws for a whole batch of these keys from the first alone, so a draw depends on how the
# batch is split.
UNMAPPABLE = ("rbg", "unsafe_rbg")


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


def mappable_key(key: Array) -> Array:
    """One typed key, such that `vmap` changes no draw from it or from the keys derived from it.

    An `rbg` or `unsafe_rbg` key is hashed into a threefry key. Others are kept.
    """
    if str(jax.random.key_impl(key)) not in UNMAPPABLE:
        return key
    # Its words and not a draw from it, since the key may be one of a batch already.
    words = jax.random.key_data(key)
    key = jax.random.wrap_key_data(words[:2], impl="threefry2x32")
    return jax.random.fold_in(jax.random.fold_in(key, words[2]), words[3])


def example_keys(key: Array, batch: int, axis_name: AxisName) -> Array:
    """A key for each example of this shard: those that one device would give the whole batch."""
    first = 0 if shard_count(axis_name) == 1 else batch * lax.axis_index(axis_name)
    indices = first + jnp.arange(batch, dtype=jnp.int32)
    return jax.vmap(jax.random.fold_in, (None, 0))(mappable_key(key), indices)
