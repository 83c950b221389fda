"""Gradients, multiplied out from their factors.

`parts` has any look-ups first, and `lefts` is the size of the left side.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.dtypes import wide_dtype, widen
from fnops._sharding.explicit import explicit_sharding, reshard_rows_like
from fnops.loops.factoring._rows import Rows


def each_gradient(parts: Sequence[Rows], lefts: int, precision: Any) -> Array:
    """The gradients as (example, group, left, right), in at least float32."""
    last = parts[-1]
    dtype = wide_dtype(last.right.dtype)
    if last.is_lookup:
        shape = last.right.shape[0], 1, lefts, last.right.shape[-1]
        total = reshard_rows_like(jnp.zeros(shape, dtype), last.right)
    else:
        left, right = weighted(last)
        options = {"precision": precision, "preferred_element_type": dtype}
        total = jnp.einsum("bgti,bgto->bgio", left, right, **options)
    return jax.vmap(_with_lookups)(total, parts[0]) if parts[0].is_lookup else total


def summed_gradient(parts: Sequence[Rows], lefts: int, einsum: Callable[..., Array]) -> Array:
    """The sum of the gradients over the examples, as (group, left, right)."""
    last = parts[-1]
    if last.is_lookup:
        total = jnp.zeros((1, lefts, last.right.shape[-1]), last.weights.dtype)
    else:
        factors, formula = weighted(last), "bgti,bgto->gio"
        if last.left.shape[1] == 1:  # XLA copies less for a plain matrix product.
            factors, formula = [lax.collapse(x, 0, 3) for x in factors], "ri,ro->io"
        total = einsum(formula, *factors, out_sharding=_whole(last.right))
        total = total.reshape(last.left.shape[1], lefts, last.right.shape[-1])
    return _with_lookups(total, parts[0]) if parts[0].is_lookup else total


def weighted(rows: Rows) -> tuple[Array, Array]:
    """The two factors, of which the narrower takes the weights and keeps its dtype."""

    def scaled(x: Array) -> Array:
        return (widen(x) * rows.weights[..., None]).astype(x.dtype)

    left, right = rows.left, rows.right
    return (scaled(left), right) if left.shape[-1] < right.shape[-1] else (left, scaled(right))


def _with_lookups(total: Array, rows: Rows) -> Array:
    values = widen(rows.right) * rows.weights[..., None]
    return total.at[0, rows.left].add(values, mode="promise_in_bounds", out_sharding=_whole(values))


def _whole(x: Array) -> Any:
    """Under explicit sharding, a sum over the batch must say that its result is not split."""
    sharding = explicit_sharding(x)
    return sharding and sharding.update(spec=jax.P())
