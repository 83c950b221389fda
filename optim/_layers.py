"""Leaves as layers, for the optimizers that give each layer a trust ratio."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.trees.boxes import truncate_sharding_annotations
from fnops._core.trees.layout import Layout, SplitAxes
from fnops._core.trees.masks import Mask, leaf_mask
from fnops._core.trees.paths import PyTree, paths
from fnops._core.trees.replicas import may_be_replicated, nan_if_ambiguous
from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_norm import ScaledNorm, scaled_norm
from optim._hyperparameters import Scalar
from optim._leaves import Leaves, wide_zeros
from optim._rules import Rule


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Layer:
    """What a rule knows about one leaf. A stacked leaf holds one layer per index of axis 0."""

    weights: Array
    has_weight_decay: bool | Array
    has_trust_ratio: bool | Array
    split: SplitAxes
    stacked: bool = dataclasses.field(metadata={"static": True})

    def norm(self, x: Array) -> ScaledNorm:
        """The Euclidean norm of `x`, which is shaped as the weights: one for each layer."""
        return leaf_norm(x, self.split, stacked=self.stacked)


@jax.jit(static_argnames="stacked")  # The weights and the step share a trace.
def leaf_norm(x: Array, split: SplitAxes, *, stacked: bool = False) -> ScaledNorm:
    """The Euclidean norm over all shards of `x`, or of each of its layers if it is `stacked`."""
    axes = tuple(range(1, x.ndim)) if stacked else None
    return scaled_norm([x], Reduction(axes, (tuple(split),)), per_leaf=True)


def records_trust_ratio(rule: Callable[..., tuple]) -> Rule:
    """Decorates a rule that returns a `TrustRatio` last, so that it becomes the last of the state.

    The decorated function is not passed the previous step's ratio, which no formula reads.
    """

    @functools.wraps(rule)
    def recording_rule(*args: Any) -> tuple[Array, ...]:
        *gradient_and_state, previous_ratio, layer, hp = args
        *update_and_state, ratio = rule(*gradient_and_state, layer, hp)
        return *update_and_state, ratio.as_state(like=previous_ratio)

    return recording_rule


@dataclasses.dataclass(frozen=True, kw_only=True)
class LayerOptions:
    """An optimizer's masks and its `axis_name`."""

    weight_decay_mask: Mask = False
    trust_ratio_mask: Mask
    trust_ratio_mask_name: str = "trust_ratio_mask"  # The argument that error messages name.
    stacked_mask: Mask
    layout: Layout

    def init_ratios(self, params: PyTree) -> PyTree:
        """A ratio of 1 for each leaf, or for each layer of a stacked leaf. Checks every mask.

        After `init`, the rank of a leaf's ratio tells whether the leaf is stacked.
        """
        zeros, treedef = jax.tree.flatten(wide_zeros(params))
        self._flags(params)  # A wrong mask fails here, and not in the first step.
        stacked = _stacked_flags(self.stacked_mask, params)
        # Each ratio is computed from its leaf, so that it is sharded as later ratios will be.
        ratios = [
            1 + jnp.sum(leaf.real, tuple(range(1 if is_stacked else 0, leaf.ndim)))
            for leaf, is_stacked in zip(zeros, stacked, strict=True)
        ]
        if jax.sharding.get_abstract_mesh().manual_axes:
            # Later ratios are typed as replicated over the axes that their norms span.
            splits = self.layout.split_axes(treedef.unflatten(zeros), stacked)
            pairs = zip(ratios, splits, strict=True)
            ratios = [lax.pmean(ratio, tuple(split)) if split else ratio for ratio, split in pairs]
        return truncate_sharding_annotations(treedef.unflatten(ratios))

    def layers(
        self, leaves: Leaves, params: PyTree, gradients: list[Array | None], ratios: PyTree
    ) -> list[Layer]:
        """One `Layer` for each leaf. `ratios` are those of the state."""
        weights = leaves.float_weights(params, gradients)
        tree = leaves.unflatten(weights)
        decay_flags, ratio_flags = self._flags(tree)
        stacked = [jnp.ndim(ratio) > 0 for ratio in jax.tree.leaves(ratios)]
        splits = self.layout.split_axes(tree, stacked)
        return list(map(Layer, weights, decay_flags, ratio_flags, splits, stacked))

    def _flags(self, params: PyTree) -> tuple[list[bool | Array], list[bool | Array]]:
        return (
            leaf_mask("weight_decay_mask", self.weight_decay_mask, params),
            leaf_mask(self.trust_ratio_mask_name, self.trust_ratio_mask, params),
        )


def _stacked_flags(stacked_mask: Mask, params: PyTree) -> list[bool]:
    flags, checked = leaf_mask("stacked_mask", stacked_mask, params), []
    for path, leaf, is_stacked in zip(paths(params), jax.tree.leaves(params), flags, strict=True):
        if not isinstance(is_stacked, bool):
            raise ArgumentTypeError("`stacked_mask` sets shapes, so it cannot be traced")
        if is_stacked and not jnp.ndim(leaf):
            raise ArgumentError(
                f"`stacked_mask` chooses the scalar at {path!r}, which has no axis of layers; "
                "choose only leaves that are stacked along axis 0"
            )
        checked.append(is_stacked)
    return checked


def nan_if_ratio_is_ambiguous(
    name: str, gradients: list[Array | None], layers: list[Layer], *, layout: Layout, eps: Scalar
) -> list[Array | None]:
    """The gradients, with NaN for each leaf whose trust ratio depends on whether it is replicated.

    Under `check_vma=False`, a replicated leaf may be counted once per shard. That multiplies both
    norms by one factor, so the ratio changes only if `eps` is added to one of them.
    """
    axes = tuple(layout.unchecked_axes())
    if not axes or (isinstance(eps, float) and eps == 0):
        return gradients

    def check_leaf(g: Array | None, layer: Layer) -> Array | None:
        if g is None:
            return None
        g, w = jnp.asarray(g), jnp.asarray(layer.weights)
        shards_agree = may_be_replicated([g, w], axes, unless_zero=False).all()
        # The ratio of weights that are all zero is 1, however they are counted.
        is_nonzero = lax.pmax(jnp.any(w != 0).astype(jnp.int32), axes) > 0
        ambiguous = shards_agree & is_nonzero & layer.has_trust_ratio & (eps > 0)
        return nan_if_ambiguous(name, ambiguous, g)

    return list(map(check_leaf, gradients, layers))
