"""The sum of materialized gradients, as a matrix product."""

import jax.numpy as jnp
from jax import Array

from fnops._core.dtypes import widen
from fnops._core.values import masked_rows
from fnops._sharding.explicit import replicated_sharding


def weighted_sum(scales: Array, grads: Array) -> Array:
    """As the plain one, whose reduction over a short leading axis can take 100 times as long."""
    grads = masked_rows(scales != 0, widen(grads))
    options = {"precision": "highest", "out_sharding": replicated_sharding(grads)}
    return jnp.einsum("b,b...->...", scales.astype(grads.dtype), grads, **options)
