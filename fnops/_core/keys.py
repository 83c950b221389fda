"""Random keys, typed or legacy."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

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
