"""The gradients of a chunk of examples, each weight's in the form that its plan chose."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fnops._compat.vmap_reshape import replicated_reshape
from fnops._core.dtypes import wide_dtype, widen
from fnops._core.values import masked_rows
from fnops._sharding.explicit import replicate
from fnops._sharding.varying import cast_varying, varying_axes
from fnops.loops.factoring._graph import Value
from fnops.loops.factoring._multiplied import each_gradient
from fnops.loops.factoring._plan import Leaf, Plan
from fnops.loops.factoring._rows import Factored
from fnops.loops.factoring._terms import BOTH, LEFT, RIGHT, Axis, Term, width


class Gradients:
    """Evaluates a plan on a chunk. `outputs` is each example's `(loss, aux)`."""

    def __init__(self, plan: Plan, chunk: tuple) -> None:
        def one(example: tuple) -> tuple:
            wanted = [
                *jax.tree.leaves(plan.outputs),
                *(v for leaf in plan.leaves for v in _sources(leaf)),
            ]
            known = plan.graph.evaluate(jax.tree.leaves(example), wanted)
            return jax.tree.map(known.get, plan.outputs), [
                _computed(leaf, known, plan.method.takes_bfloat16) for leaf in plan.leaves
            ]

        self.outputs, computed = jax.vmap(one)(chunk)
        self._plan, self._held = plan, list(map(_held, plan.leaves, computed))
        self._weights = [held for held in self._held if isinstance(held, Factored)]
        self._others = [held for held in self._held if isinstance(held, Array)]
        if not self._weights and not self._others:
            self._others = [widen(jnp.zeros_like(self.outputs[0]))]
        self._own = varying_axes(self.outputs[0])

    @property
    def dtype(self) -> np.dtype:
        """That of the norms."""
        arrays = [*(w.parts[0][1] for w in self._weights), *self._others]
        return max((wide_dtype(x.real.dtype) for x in arrays), key=lambda dtype: dtype.itemsize)

    def norms(self) -> Array:
        """Each example's norm over all weights."""
        return self._plan.method.norms(self._weights, self._others, self._own)

    def clipped(self, limit: Array, keep: Array | None) -> tuple[Array, list[Array]]:
        """The norms, and for each weight the sum of the kept gradients, each clipped to `limit`."""
        clip = self._plan.method.clip
        norms, factors, sums = clip(self._weights, self._others, self._own, limit, keep)
        pairs, sums = zip(self._plan.leaves, self._held, strict=True), iter(sums)
        return norms, [_summed(leaf, held, factors, sums) for leaf, held in pairs]


def _sources(leaf: Leaf) -> list[Value]:
    if leaf.form == "materialized" and not leaf.terms:
        return [leaf.value]
    return [value for term in leaf.terms for value in (*term.left.sources, *term.right.sources)]


def _computed(leaf: Leaf, known: Mapping[Value, Any], takes_bfloat16: bool) -> Any:
    """One example's gradient, or its left and right factors: the look-ups', then the others'."""
    if not leaf.terms:
        return None if leaf.form == "zero" else replicate(widen(jnp.asarray(known[leaf.value])))
    dtype, parts = wide_dtype(leaf.value.aval.dtype), []
    for is_lookup in True, False:
        terms = [t for t in leaf.terms if t.is_lookup == is_lookup]
        pairs = [(t.left.of(known), t.right.of(known)) for t in terms]
        floats = [x for pair in pairs for x in pair[is_lookup:]]
        is_half = dtype == jnp.float32 and all(x.dtype == jnp.bfloat16 for x in floats)
        own = np.dtype(jnp.bfloat16) if takes_bfloat16 and is_half else dtype
        pairs = [_arranged(t, *pair, own) for t, pair in zip(terms, pairs, strict=True)]
        parts += [tuple(jnp.concatenate(x, 1) for x in zip(*pairs, strict=True))] if pairs else []
    return parts


def _arranged(term: Term, left: Array, right: Array, dtype: np.dtype) -> tuple[Array, Array]:
    """As (group, row, entry). Ids have no last axis."""

    def arranged(x: Array, side: str) -> Array:
        axes = [axis for axis in term.axes if axis.side in (side, BOTH)]
        x = replicated_reshape(x.astype(dtype), (term.rows, *(axis.size for axis in axes)))
        groups, own = (
            [1 + i for i, axis in enumerate(axes) if axis.side == s] for s in (BOTH, side)
        )
        shape = width(axes, BOTH), term.rows, width(axes, side)
        return replicated_reshape(x.transpose(*groups, 0, *own), shape)

    return left[None] if term.is_lookup else arranged(left, LEFT), arranged(right, RIGHT)


def _held(leaf: Leaf, computed: Any) -> Factored | Array | None:
    """Factors; or gradients, which are still (example, group, left, right) if they had terms."""
    if not leaf.terms:
        return computed
    weight = Factored(computed, width(leaf.axes, LEFT), leaf.terms[-1].precision)
    if leaf.form == "factored":
        return weight
    return each_gradient(weight.rows, weight.lefts, weight.precision)


def _summed(leaf: Leaf, held: Factored | Array | None, factors: Array, sums: Iterator) -> Array:
    """A factored weight takes the next of `sums`. A factor of 0 masks its example."""
    aval = leaf.value.aval
    if held is None:
        return cast_varying(jnp.zeros(aval.shape, wide_dtype(aval.dtype)), aval.mat.varying)
    if isinstance(held, Factored):
        total = next(sums)
    else:
        scale = jnp.expand_dims(factors, range(1, held.ndim)).astype(held.dtype)
        total = jnp.sum(masked_rows(factors != 0, held) * scale, 0)
    return _interleaved(total, leaf.axes).reshape(aval.shape) if leaf.terms else total


def _interleaved(x: Array, axes: Sequence[Axis]) -> Array:
    """From (group, left, right) to the order of `axes`."""
    order = [i for side in (BOTH, LEFT, RIGHT) for i, axis in enumerate(axes) if axis.side == side]
    return x.reshape([axes[i].size for i in order]).transpose(np.argsort(order).tolist())
