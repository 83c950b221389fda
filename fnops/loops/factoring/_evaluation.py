"""Evaluating a plan on a chunk of examples."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fnops._compat.vmap_reshape import replicated_reshape
from fnops._core.dtypes import wide_dtype, widen
from fnops._sharding.explicit import replicate
from fnops._sharding.varying import cast_varying, varying_axes
from fnops.loops._materialized import weighted_sum
from fnops.loops.factoring._factors import FactoredGrad, GhostClipping, MixedGrads
from fnops.loops.factoring._graph import Value
from fnops.loops.factoring._outer_products import per_example_products
from fnops.loops.factoring._plan import LeafPlan, Plan
from fnops.loops.factoring._terms import GROUP, LEFT, RIGHT, Axis, Term, side_size

# One weight's per-example gradients: as factors, as an array, or None if they are all 0.
Grad = FactoredGrad | Array | None


class ChunkGrads:
    """The `losses`, `aux` and gradients of a chunk, each gradient in the form that `plan` chose."""

    def __init__(self, plan: Plan, chunk: tuple) -> None:
        (self.losses, self.aux), evaluated = jax.vmap(functools.partial(_evaluate, plan))(chunk)
        self._leaves = plan.leaves
        self._grads = list(map(_in_planned_form, plan.leaves, evaluated))
        factored = [grad for grad in self._grads if isinstance(grad, FactoredGrad)]
        materialized = [grad for grad in self._grads if isinstance(grad, Array)]
        if not factored and not materialized:  # The norms are 0, but still need a shape.
            materialized = [widen(jnp.zeros_like(self.losses))]
        self._mixed = MixedGrads(factored, materialized, varying_axes(self.losses))

    @property
    def norm_dtype(self) -> np.dtype:
        rights = [grad.factors[0][1] for grad in self._mixed.factored]
        dtypes = (wide_dtype(x.real.dtype) for x in (*rights, *self._mixed.materialized))
        return max(dtypes, key=lambda dtype: dtype.itemsize)

    def norms(self, ghost: GhostClipping) -> Array:
        """Each example's norm over all weights."""
        return ghost.norms(self._mixed)

    def clip_and_sum(
        self, ghost: GhostClipping, max_norm: Array, keep: Array | None
    ) -> tuple[Array, list[Array]]:
        """The norms, and each weight's sum of the kept examples' clipped gradients."""
        clipped = ghost.clip(self._mixed, max_norm, keep)
        factored_sums = iter(clipped.sums)

        def clipped_sum(leaf: LeafPlan, grad: Grad) -> Array:
            aval = leaf.value.aval
            if grad is None:
                return cast_varying(jnp.zeros(aval.shape, wide_dtype(aval.dtype)), aval.mat.varying)
            is_factored = isinstance(grad, FactoredGrad)
            total = next(factored_sums) if is_factored else weighted_sum(clipped.scales, grad)
            return _to_weight_layout(total, leaf.axes).reshape(aval.shape) if leaf.terms else total

        return clipped.norms, list(map(clipped_sum, self._leaves, self._grads))


def _evaluate(plan: Plan, example: tuple) -> tuple[Any, list]:
    """One example's `(loss, aux)`, and for each weight its factors, its gradient or None."""
    needed = [*jax.tree.leaves(plan.outputs), *(v for leaf in plan.leaves for v in leaf.sources)]
    env = plan.graph.evaluate(jax.tree.leaves(example), needed)

    def evaluate_leaf(leaf: LeafPlan) -> Any:
        if leaf.terms:
            return _build_factors(leaf, env, plan.costs.keeps_bfloat16)
        return None if leaf.form == "zero" else replicate(widen(jnp.asarray(env[leaf.value])))

    return jax.tree.map(env.get, plan.outputs), list(map(evaluate_leaf, plan.leaves))


def _build_factors(leaf: LeafPlan, env: Mapping[Value, Any], keeps_bfloat16: bool) -> list[tuple]:
    """The left and right factor of all look-ups together, then those of all other terms."""
    wide, factors = wide_dtype(leaf.value.aval.dtype), []
    for is_lookup in True, False:
        terms = [term for term in leaf.terms if term.is_lookup == is_lookup]
        if not terms:
            continue
        pairs = [(term.left.evaluate(env), term.right.evaluate(env)) for term in terms]
        floats = [right for _, right in pairs] if is_lookup else jax.tree.leaves(pairs)
        is_bfloat16 = wide == jnp.float32 and all(x.dtype == jnp.bfloat16 for x in floats)
        dtype = np.dtype(jnp.bfloat16) if keeps_bfloat16 and is_bfloat16 else wide
        pairs = [_to_rows(term, *pair, dtype) for term, pair in zip(terms, pairs, strict=True)]
        factors.append(tuple(jnp.concatenate(side, 1) for side in zip(*pairs, strict=True)))
    return factors


def _to_rows(term: Term, left: Array, right: Array, dtype: np.dtype) -> tuple[Array, Array]:
    """A term's factors as (group, row, entry). Ids have no last axis."""

    def arrange(x: Array, side: str) -> Array:
        axes = [axis for axis in term.axes if axis.side in (side, GROUP)]
        x = replicated_reshape(x.astype(dtype), (term.rows, *(axis.size for axis in axes)))
        group_dims = [1 + i for i, axis in enumerate(axes) if axis.side == GROUP]
        entry_dims = [1 + i for i, axis in enumerate(axes) if axis.side == side]
        shape = side_size(axes, GROUP), term.rows, side_size(axes, side)
        return replicated_reshape(x.transpose(*group_dims, 0, *entry_dims), shape)

    return left[None] if term.is_lookup else arrange(left, LEFT), arrange(right, RIGHT)


def _in_planned_form(leaf: LeafPlan, evaluated: Any) -> Grad:
    """A gradient that is multiplied out from terms stays as (example, group, left, right)."""
    if not leaf.terms:
        return evaluated
    grad = FactoredGrad(evaluated, side_size(leaf.axes, LEFT), leaf.terms[-1].precision)
    if leaf.form == "factored":
        return grad
    return per_example_products(grad.parts, grad.left_size, grad.precision)


def _to_weight_layout(x: Array, axes: Sequence[Axis]) -> Array:
    """From (group, left, right) to the order of `axes`."""
    sides = GROUP, LEFT, RIGHT
    order = [i for side in sides for i, axis in enumerate(axes) if axis.side == side]
    return x.reshape([axes[i].size for i in order]).transpose(np.argsort(order).tolist())
