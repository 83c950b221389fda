"""Matrix products on the half-precision tensor cores, whose operands no device rounds further."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.dtypes import widen


def precise_einsum(precision: Any, subscripts: str, a: Array, b: Array, **options: Any) -> Array:
    """An einsum in at least float32, from at most three products of bfloat16 operands.

    A bfloat16 operand counts in full, and a float32 one to 16 bits or more. If the user's model
    asked for the highest `precision`, float32 operands are multiplied at that instead.
    """
    dtypes = {a.dtype.name, b.dtype.name}
    is_highest = lax.Precision.HIGHEST in jax.tree.leaves(precision)
    if "float64" in dtypes or (is_highest and "float32" in dtypes):
        return jnp.einsum(subscripts, widen(a), widen(b), precision="highest", **options)
    options |= {"preferred_element_type": jnp.float32, "precision": lax.Precision.DEFAULT}
    (a_high, *a_low), (b_high, *b_low) = _split_into_bfloat16(a), _split_into_bfloat16(b)
    pairs = [*((x, b_high) for x in a_low), *((a_high, y) for y in b_low), (a_high, b_high)]
    return functools.reduce(jnp.add, (jnp.einsum(subscripts, x, y, **options) for x, y in pairs))


def _split_into_bfloat16(x: Array) -> list[Array]:
    """One or two bfloat16 arrays that add up to `x`."""
    if x.dtype == jnp.bfloat16:
        return [x]
    high = lax.reduce_precision(x, 8, 7)  # XLA may drop a cast down and up again, but not this.
    return [high.astype(jnp.bfloat16), (x - high).astype(jnp.bfloat16)]
