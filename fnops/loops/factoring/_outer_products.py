"""Multiplying factors out to gradients: `A.T @ B`.

`parts` holds one weight's look-ups, if any, and then its products, if any.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.dtypes import wide_dtype, widen
from fnops._sharding.explicit import replicated_sharding, reshard_rows_like
from fnops.loops.factoring._factors import Rows


def per_example_products(parts: Sequence[Rows], left_size: int, precision: Any) -> Array:
    """Each example's gradient, as (example, group, left, right) in at least float32."""
    first, last = parts[0], parts[-1]
    dtype = wide_dtype(last.right.dtype)
    if last.is_lookup:
        shape = last.right.shape[0], 1, left_size, last.right.shape[-1]
        grads = reshard_rows_like(jnp.zeros(shape, dtype), last.right)
    else:
        left, right = apply_coefficients(last)
        options = {"precision": precision, "preferred_element_type": dtype}
        grads = jnp.einsum("bgti,bgto->bgio", left, right, **options)
    return jax.vmap(_add_lookups)(grads, first) if first.is_lookup else grads


def summed_product(parts: Sequence[Rows], left_size: int, einsum: Callable[..., Array]) -> Array:
    """The sum of the gradients over the examples, as (group, left, right)."""
    first, last = parts[0], parts[-1]
    if last.is_lookup:
        total = jnp.zeros((1, left_size, last.right.shape[-1]), last.coefficients.dtype)
    else:
        factors, subscripts = apply_coefficients(last), "bgti,bgto->gio"
        num_groups = last.left.shape[1]
        if num_groups == 1:  # XLA copies less for a plain matrix product.
            factors, subscripts = [lax.collapse(x, 0, 3) for x in factors], "ri,ro->io"
        total = einsum(subscripts, *factors, out_sharding=replicated_sharding(last.right))
        total = total.reshape(num_groups, left_size, last.right.shape[-1])
    return _add_lookups(total, first) if first.is_lookup else total


def apply_coefficients(rows: Rows) -> tuple[Array, Array]:
    """The two factors. The narrower one is multiplied by the coefficients, and keeps its dtype."""

    def scaled(x: Array) -> Array:
        return (widen(x) * rows.coefficients[..., None]).astype(x.dtype)

    left, right = rows.left, rows.right
    return (scaled(left), right) if left.shape[-1] <= right.shape[-1] else (left, scaled(right))


def _add_lookups(total: Array, rows: Rows) -> Array:
    updates = widen(rows.right) * rows.coefficients[..., None]
    sharding = replicated_sharding(updates)
    return total.at[0, rows.left].add(updates, mode="promise_in_bounds", out_sharding=sharding)
