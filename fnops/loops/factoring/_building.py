"""From a gradient's terms to its factors as arrays, and from their product back to its shape."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fnops._compat.vmap_reshape import replicated_reshape
from fnops._core.dtypes import wide_dtype
from fnops.loops.factoring._factors import FactoredGrad
from fnops.loops.factoring._terms import (
    GROUP,
    LEFT,
    RIGHT,
    Term,
    coalesce,
    side_size,
    widen_exactly,
)
from fnops.loops.graph._values import Env, Value


def sources_of(terms: Sequence[Term]) -> list[Value]:
    """The values of the graph from which the factors are built."""
    return list(dict.fromkeys(x for t in terms for x in (*t.left.sources, *t.right.sources)))


def build_factors(
    terms: Sequence[Term], env: Env, dtype: Any, keeps_bfloat16: bool
) -> FactoredGrad:
    """One example's factors, for a gradient of this `dtype`."""
    wide, factors = wide_dtype(dtype), []
    for is_lookup in True, False:
        alike = [term for term in terms if term.is_lookup == is_lookup]
        if not alike:
            continue
        pairs = [(term.left.evaluate(env), term.right.evaluate(env)) for term in alike]
        floats = [right for _, right in pairs] if is_lookup else jax.tree.leaves(pairs)
        is_bfloat16 = wide == jnp.float32 and all(x.dtype == jnp.bfloat16 for x in floats)
        dtype = np.dtype(jnp.bfloat16) if keeps_bfloat16 and is_bfloat16 else wide
        pairs = [_to_rows(term, *pair, dtype) for term, pair in zip(alike, pairs, strict=True)]
        factors.append(tuple(jnp.concatenate(side, 1) for side in zip(*pairs, strict=True)))
    return FactoredGrad(factors, side_size(terms[0].axes, LEFT), terms[-1].precision)


def to_weight_layout(x: Array, terms: Sequence[Term], shape: Sequence[int]) -> Array:
    """From (group, left, right) to `shape`."""
    axes = coalesce(terms[0].axes)
    order = [i for side in (GROUP, LEFT, RIGHT) for i, axis in enumerate(axes) if axis.side == side]
    x = x.reshape([axes[i].size for i in order])
    return x.transpose(np.argsort(order).tolist()).reshape(shape)


def _to_rows(term: Term, left: Array, right: Array, dtype: np.dtype) -> tuple[Array, Array]:
    """A term's factors as (group, row, entry). Ids have no last axis."""

    def arrange(x: Array, side: str) -> Array:
        axes = [axis for axis in term.axes if axis.side in (side, GROUP)]
        x = x if x.dtype == dtype else widen_exactly(x)[0].astype(dtype)
        x = replicated_reshape(x, (term.rows, *(axis.size for axis in axes)))
        group_dims = [1 + i for i, axis in enumerate(axes) if axis.side == GROUP]
        entry_dims = [1 + i for i, axis in enumerate(axes) if axis.side == side]
        shape = side_size(axes, GROUP), term.rows, side_size(axes, side)
        return replicated_reshape(x.transpose(*group_dims, 0, *entry_dims), shape)

    left = replicated_reshape(left, (1, term.rows)) if term.is_lookup else arrange(left, LEFT)
    return left, arrange(right, RIGHT)
