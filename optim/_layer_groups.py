"""Applying a rule with a trust ratio. Small leaves go through it together, as stacked layers."""

import functools
from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer

from fnops._core.trees.layout import SplitAxes
from fnops._core.trees.paths import PyTree
from fnops._tuning.small_leaves import MIN_COUNT, as_rows, from_rows, is_packable
from optim._layers import Layer
from optim._leaves import Leaves
from optim._rules import Rule, apply_rule, update_leaf


def apply_layer_rule(
    rule: Rule,
    leaves: Leaves,
    gradients: Sequence[Array | None],
    *,
    state: Sequence[PyTree],
    hp: PyTree,
    layers: Sequence[Layer],
) -> list[PyTree]:
    """`apply_rule`, where the last tree of `state` holds the trust ratios.

    The rule must keep an entry at 0 if its gradient, weight and state are 0.
    """
    flat_state, alone = [jax.tree.leaves(tree) for tree in state], list(gradients)
    arrays = list(zip(gradients, (layer.weights for layer in layers), *flat_state, strict=True))
    groups: dict[Hashable, list[int]] = {}
    for i, layer in enumerate(layers):
        groups.setdefault(_group_of(layer, arrays[i]), []).append(i)
    groups = {key: group for key, group in groups.items() if key and len(group) >= MIN_COUNT}
    for group in groups.values():
        for i in group:
            alone[i] = None
    trees = apply_rule(rule, leaves, alone, state=state, hp=hp, per_leaf=layers, sequential=True)
    if not groups:
        return trees
    results = [leaves.gradients(trees[0]), *map(jax.tree.leaves, trees[1:])]
    for group in groups.values():
        flags = [(layers[i].has_weight_decay, layers[i].has_trust_ratio) for i in group]
        is_traced = any(isinstance(flag, Array) for pair in flags for flag in pair)
        flags = (jnp if is_traced else np).array(flags, bool)
        columns = _update_group(rule, [arrays[i] for i in group], flags, layers[group[0]].split, hp)
        for flat, column in zip(results, columns, strict=True):
            for i, x in zip(group, column, strict=True):
                flat[i] = x
    pairs = zip(map(jax.tree.structure, state), results[1:], strict=True)
    return [leaves.unflatten(results[0]), *(treedef.unflatten(flat) for treedef, flat in pairs)]


def _group_of(layer: Layer, arrays: tuple) -> Hashable:
    """What a group's leaves share: their dtypes and devices, and a size within a factor of 4."""
    if arrays[0] is None or layer.stacked or layer.split or not all(map(is_packable, arrays)):
        return None
    kinds = list(map(jax.typeof, arrays))
    size_class = (max(kinds[0].size, 256) - 1).bit_length() + 1 >> 1
    places = tuple(x.sharding for x in arrays if isinstance(x, Array) and not isinstance(x, Tracer))
    return size_class, places, *((kind.dtype, kind.sharding.mesh) for kind in kinds)


@functools.partial(jax.jit, static_argnums=0)
def _update_group(
    rule: Rule, arrays: list[tuple], flags: Array, split: SplitAxes, hp: PyTree
) -> list[list[Array]]:
    """The updates of a group's leaves, and then each part of their state."""
    *columns, old_ratios = zip(*jax.tree.map(jnp.asarray, arrays), strict=True)
    g, w, *state = map(as_rows, columns)
    layer = Layer(w, flags[:, :1], flags[:, 1:], split, stacked=True)
    ratios = jnp.zeros(len(arrays), old_ratios[0].dtype)  # No formula reads the old ones.
    *results, ratios = update_leaf(rule, g, [*state, ratios], (layer, hp), None)
    # `jit` drops an input that nothing reads, and would then allocate each new ratio afresh.
    ratios, _ = lax.optimization_barrier((ratios, old_ratios))
    shapes = [x.shape for x in columns[0]]
    return [*(from_rows(x, shapes) for x in results), from_rows(ratios, [()] * len(arrays))]
