"""The trust ratio: how far a layer may move, given the size of its weights."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops.numerics._euclidean import euclidean_norm
from fnops.tree._boxes import with_fitting_annotations
from fnops.tree._masks import Mask, leaf_mask
from fnops.tree._paths import PyTree, paths
from optim._hyperparameters import Scalar, positive
from optim._leaves import Leaves, wide_zeros
from optim._splits import Layout, Split, splits


class LayerMasks(NamedTuple):
    """The masks that LAMB and LARS take, and how their parameters are split."""

    weight_decay_mask: Mask
    trust_ratio_mask: Mask
    stacked_mask: Mask
    layout: Layout

    def unit_ratios(self, params: PyTree) -> PyTree:
        return unit_ratios(params, **self._asdict())

    def per_leaf(self, leaves: Leaves, params: PyTree, ratios: PyTree) -> dict[str, list[Any]]:
        """Each leaf's weights, whether it decays and gets a trust ratio, and its split."""
        weights = leaves.weights(params)
        return {
            "w": weights,
            "decayed": leaves.flags("weight_decay_mask", self.weight_decay_mask, weights),
            "trusted": leaves.flags("trust_ratio_mask", self.trust_ratio_mask, weights),
            "split": layer_splits(self.layout, leaves.tree(weights), ratios),
        }


def unit_ratios(params: PyTree, stacked_mask: Mask, layout: Layout, **other_masks: Mask) -> PyTree:
    """A ratio of 1 for each leaf, or for each layer of a stacked one. Checks all the masks.

    From here on, the rank of a leaf's ratio is what tells whether it is stacked.
    """
    zeros, structure = jax.tree.flatten(wide_zeros(params))
    for name, mask in other_masks.items():
        leaf_mask(name, mask, params)
    flags, ratios = leaf_mask("stacked_mask", stacked_mask, params), []
    for path, leaf, stacked in zip(paths(params), zeros, flags, strict=True):
        if not isinstance(stacked, bool):
            raise ArgumentTypeError("`stacked_mask` sets shapes, so it cannot be traced")
        if stacked and not leaf.ndim:
            raise ArgumentError(
                f"`stacked_mask` chooses the scalar at {path!r}, which has no axis of layers; "
                "choose only leaves that are stacked along axis 0"
            )
        # Derived from the leaf, so that it is sharded as later ratios will be.
        ratios.append(1 + jnp.sum(leaf.real, tuple(range(stacked, leaf.ndim))))
    if jax.sharding.get_abstract_mesh().manual_axes:
        pairs = zip(ratios, layer_splits(layout, structure.unflatten(zeros), ratios), strict=True)
        ratios = [lax.pmean(ratio, tuple(split)) if split else ratio for ratio, split in pairs]
    return with_fitting_annotations(structure.unflatten(ratios))


def layer_splits(layout: Layout, weights: PyTree, ratios: PyTree) -> list[Split]:
    return splits(layout, weights, [jnp.ndim(ratio) > 0 for ratio in jax.tree.leaves(ratios)])


def ratio_limit(max_trust_ratio: Scalar | None) -> Scalar:
    return positive("max_trust_ratio", math.inf if max_trust_ratio is None else max_trust_ratio)


def layer_norms(x: Array, ratio: Array, split: Split) -> Array:
    """The Euclidean norm of each layer of `x`, shaped like its `ratio`."""
    return euclidean_norm(x, tuple(range(ratio.ndim, x.ndim)), tuple(split) or None)


def trust_ratio(
    weight_norm: Array,
    step_norm: Array,
    enabled: Array,
    coefficient: Scalar = 1.0,
    eps: Scalar = 0.0,
    limit: Scalar = math.inf,
) -> Array:
    """`min(coefficient * weight_norm / (step_norm + eps), limit)`; 1 if a norm is 0 or it's off."""
    defined = enabled & (weight_norm != 0) & (step_norm != 0)
    ratio = coefficient * weight_norm / jnp.where(defined, step_norm + eps, 1)
    return jnp.where(defined, jnp.minimum(ratio, limit), 1)


def per_layer(factor: Array, x: Array) -> Array:
    """Multiplies each layer of `x` by its factor."""
    return jnp.expand_dims(factor, range(factor.ndim, x.ndim)) * x
