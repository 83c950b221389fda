"""Applying an update rule, which is written for one leaf, to every leaf."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import Tracer

from fnops._core.dtypes import wide_dtype
from fnops._core.trees.paths import PyTree
from fnops._sharding.explicit import reshard_like
from fnops._tuning.placement import false_after
from optim._leaves import Leaves

# rule(gradient, *state, hp) -> (update, *new_state). A `per_leaf` input comes before `hp`.
Rule = Callable[..., tuple[Array, ...]]

# Leaves this small are updated in parallel: ordering them would save little memory.
_MAX_PARALLEL_SIZE = 4096


def apply_rule(
    rule: Rule,
    leaves: Leaves,
    gradients: Sequence[Array | None],
    *,
    state: Sequence[PyTree] = (),
    hp: PyTree,
    per_leaf: Sequence[PyTree] | None = None,
    sequential: bool = False,
) -> list[PyTree]:
    """Runs `rule` on every leaf, and returns the updates and then each tree of the new state.

    The rule sees all floats in one dtype of at least float32. Each update is cast back to its
    gradient's dtype, and the state to its own. A leaf whose gradient is None is left alone.

    Args:
        rule: A module-level function, so that leaves of one shape share a trace.
        leaves: The structure of all the trees.
        gradients: One per leaf.
        state: The trees that the rule carries from step to step.
        hp: The hyperparameters of this step, which are the same for all leaves.
        per_leaf: One more input for each leaf, such as its noise or its `Layer`.
        sequential: Set it if the last tree of `state` holds trust ratios. Such a rule keeps its
            direction in memory until the norms are known. On one CPU device, each large leaf then
            waits for the one before, so that all share one buffer. Elsewhere nothing waits, since
            that would serialize the work and the collectives.
    """
    state_leaves = [jax.tree.leaves(tree) for tree in state]
    updates: list[Array | None] = [None] * len(gradients)
    previous_ratio = None
    for i, gradient in enumerate(gradients):
        if gradient is None:
            continue
        leaf_state = [flat[i] for flat in state_leaves]
        inputs = (hp,) if per_leaf is None else (per_leaf[i], hp)
        waits = sequential and jnp.size(gradient) > _MAX_PARALLEL_SIZE
        after = previous_ratio if waits else None
        updates[i], *leaf_state = update_leaf(rule, gradient, leaf_state, inputs, after)
        for flat, new in zip(state_leaves, leaf_state, strict=True):
            flat[i] = new
        if waits and isinstance(leaf_state[-1], Tracer):  # Eager calls already run in order.
            previous_ratio = leaf_state[-1]
    pairs = zip(map(jax.tree.structure, state), state_leaves, strict=True)
    return [leaves.unflatten(updates), *(treedef.unflatten(flat) for treedef, flat in pairs)]


@functools.partial(jax.jit, static_argnums=0)
def update_leaf(
    rule: Rule, gradient: Array, state: list[Array], inputs: tuple, after: Array | None
) -> list[Array]:
    """Runs `rule` on one leaf in a wide dtype. It starts only once `after` is computed."""
    # Under `jax.disable_jit`, Python numbers arrive as they are.
    gradient, state, inputs = jax.tree.map(jnp.asarray, (gradient, state, inputs))
    widest = max((gradient, *state), key=lambda x: jnp.finfo(x.dtype).bits)
    widen = functools.partial(_with_precision, wide_dtype(jnp.finfo(widest.dtype).dtype))

    g = reshard_like(widen(gradient), state[0]) if state else widen(gradient)
    if after is not None:
        g = jnp.where(false_after(after), 0, g)  # This adds a data dependency and changes nothing.
    state = [reshard_like(x, g) if x.shape == g.shape else x for x in state]
    with jax.numpy_dtype_promotion("standard"):  # Real hyperparameters multiply complex leaves.
        results = rule(g, *map(widen, state), *jax.tree.map(widen, inputs))
    return [new.astype(old.dtype) for new, old in zip(results, (gradient, *state), strict=True)]


def _with_precision(real_dtype: Any, x: Array) -> Array:
    """Casts a real or complex array to the precision of `real_dtype`. Other arrays are kept."""
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        return x.astype(jnp.complex64 if real_dtype == jnp.float32 else jnp.complex128)
    return x.astype(real_dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x
