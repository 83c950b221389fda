"""Matrix products on the half-precision tensor cores, whose operands no device rounds further."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.dtypes import widen


def precise_einsum(precision: Any, formula: str, a: Array, b: Array, **options: Any) -> Array:
    """In at least float32. bfloat16 operands count in full, and float32 ones to 16 bits or more.

    `precision` is that which the user asked for. The highest is kept to.
    """
    dtypes = {a.dtype.name, b.dtype.name}
    is_highest = lax.Precision.HIGHEST in jax.tree.leaves(precision)
    if "float64" in dtypes or (is_highest and "float32" in dtypes):
        return jnp.einsum(formula, widen(a), widen(b), precision="highest", **options)
    options |= {"preferred_element_type": jnp.float32, "precision": lax.Precision.DEFAULT}
    (a_high, *a_low), (b_high, *b_low) = _pieces(a), _pieces(b)
    pairs = [*((x, b_high) for x in a_low), *((a_high, y) for y in b_low), (a_high, b_high)]
    return functools.reduce(jnp.add, (jnp.einsum(formula, x, y, **options) for x, y in pairs))


def _pieces(x: Array) -> list[Array]:
    """One or two bfloat16 arrays that add up to `x`."""
    if x.dtype == jnp.bfloat16:
        return [x]
    high = lax.reduce_precision(x, 8, 7)  # XLA may drop a cast down and up again, but not this.
    return [high.astype(jnp.bfloat16), (x - high).astype(jnp.bfloat16)]
