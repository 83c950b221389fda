"""The gradients of a chunk of examples, each weight's in the form that its plan chose."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fnops._core.collectives import varying, varying_axes
from fnops._core.dtypes import wide_dtype, widen, widen_alike
from fnops._core.shapes import unsplit, unsplit_reshape
from fnops._core.values import masked_rows
from fnops.loops.factoring._cancellation import factored_norms
from fnops.loops.factoring._graph import Value
from fnops.loops.factoring._multiplied import each_gradient, summed_gradient
from fnops.loops.factoring._plan import Leaf, Plan
from fnops.loops.factoring._rows import Balanced, Rows, balanced
from fnops.loops.factoring._terms import BOTH, LEFT, RIGHT, Axis, Term, width
from fnops.numerics._extent import Extent
from fnops.numerics._measure import measure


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
                _computed(leaf, known) for leaf in plan.leaves
            ]

        self.outputs, computed = jax.vmap(one)(chunk)
        self._leaves = plan.leaves
        self._held = list(map(_held, plan.leaves, computed))

    def norms(self) -> Array:
        """Each example's norm over all weights."""
        losses, pairs = self.outputs[0], list(zip(self._leaves, self._held, strict=True))
        factored = [(leaf, held) for leaf, held in pairs if isinstance(held, Balanced)]
        parts = []
        for axes in dict.fromkeys(varying_axes(held.scale) for _, held in factored):
            alike = [(leaf, held) for leaf, held in factored if varying_axes(held.scale) == axes]
            parts += factored_norms(
                [held for _, held in alike], [width(leaf.axes, LEFT) for leaf, _ in alike]
            )
        parts += [held for _, held in pairs if isinstance(held, Array)]
        if not parts:
            return widen(jnp.zeros_like(losses))
        parts = widen_alike(*(x.reshape(x.shape[0], math.prod(x.shape[1:])) for x in parts))
        # A weight that is split along a mesh axis which the loss has summed over.
        splits = (tuple(sorted(varying_axes(x) - varying_axes(losses), key=str)) for x in parts)
        return measure(parts, Extent((1,), tuple(splits))).value[:, 0]

    def weighted_sum(self, factors: Array) -> list[Array]:
        """For each weight, the sum of `factor * gradient`. A factor of 0 masks its example."""
        return [_summed(*pair, factors) for pair in zip(self._leaves, self._held, strict=True)]


def _sources(leaf: Leaf) -> list[Value]:
    if leaf.form == "materialized" and not leaf.terms:
        return [leaf.value]
    return [value for term in leaf.terms for value in (*term.left.sources, *term.right.sources)]


def _computed(leaf: Leaf, known: Mapping[Value, Any]) -> Any:
    """One example's gradient, or its left and right factors: the look-ups', then the others'."""
    if not leaf.terms:
        return None if leaf.form == "zero" else unsplit(widen(jnp.asarray(known[leaf.value])))
    dtype, parts = wide_dtype(leaf.value.aval.dtype), []
    for is_lookup in True, False:
        pairs = [_factors(t, known, dtype) for t in leaf.terms if t.is_lookup == is_lookup]
        parts += [tuple(jnp.concatenate(x, 1) for x in zip(*pairs, strict=True))] if pairs else []
    return parts


def _factors(term: Term, known: Mapping[Value, Any], dtype: np.dtype) -> tuple[Array, Array]:
    """As (group, row, entry). Ids have no last axis."""

    def arranged(x: Array, side: str) -> Array:
        axes = [axis for axis in term.axes if axis.side in (side, BOTH)]
        x = unsplit_reshape(x.astype(dtype), (term.rows, *(axis.size for axis in axes)))
        groups, own = (
            [1 + i for i, axis in enumerate(axes) if axis.side == s] for s in (BOTH, side)
        )
        shape = width(axes, BOTH), term.rows, width(axes, side)
        return unsplit_reshape(x.transpose(*groups, 0, *own), shape)

    left, right = term.left.of(known), term.right.of(known)
    return left[None] if term.is_lookup else arranged(left, LEFT), arranged(right, RIGHT)


def _held(leaf: Leaf, computed: Any) -> Balanced | Array | None:
    """Factors; or gradients, which are still (example, group, left, right) if they had terms."""
    if not leaf.terms:
        return computed
    if leaf.form == "factored":
        return balanced(computed)
    parts = [Rows(left, right, jnp.ones_like(right[..., 0])) for left, right in computed]
    return each_gradient(parts, width(leaf.axes, LEFT), leaf.terms[-1].precision)


def _summed(leaf: Leaf, held: Balanced | Array | None, factors: Array) -> Array:
    aval = leaf.value.aval
    if held is None:
        return varying(jnp.zeros(aval.shape, wide_dtype(aval.dtype)), aval.mat.varying)
    if isinstance(held, Balanced):
        scale = (factors.astype(held.scale.dtype) * held.scale)[:, None, None]
        parts = [
            rows._replace(weights=jnp.minimum(rows.weights * scale, jnp.finfo(scale.dtype).max))
            for rows in held.parts
        ]
        total = summed_gradient(parts, width(leaf.axes, LEFT), leaf.terms[-1].precision)
    else:
        scale = jnp.expand_dims(factors, range(1, held.ndim)).astype(held.dtype)
        total = jnp.sum(masked_rows(factors != 0, held) * scale, 0)
    return _interleaved(total, leaf.axes).reshape(aval.shape) if leaf.terms else total


def _interleaved(x: Array, axes: Sequence[Axis]) -> Array:
    """From (group, left, right) to the order of `axes`."""
    order = [i for side in (BOTH, LEFT, RIGHT) for i, axis in enumerate(axes) if axis.side == side]
    return x.reshape([axes[i].size for i in order]).transpose(np.argsort(order).tolist())
