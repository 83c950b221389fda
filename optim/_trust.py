"""The trust ratio: how far a layer may move, given the size of its weights."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.trees.boxes import with_fitting_annotations
from fnops._core.trees.masks import Mask, leaf_mask
from fnops._core.trees.paths import PyTree, paths
from fnops._core.trees.replicas import may_be_replicated, nan_if_ambiguous
from fnops._special.magnitudes import pow2_reciprocal
from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_norm import ScaledNorm, scaled_norm
from fnops._special.quotients import safe_reciprocal
from fnops._tuning.hints import materialize
from optim._hyperparameters import Scalar, positive
from optim._leaves import Leaves, wide_zeros
from optim._splits import Layout, Split, guessed_axes, splits


class LayerMasks(NamedTuple):
    """The masks that LAMB and LARS take, and how their parameters are split."""

    weight_decay_mask: Mask
    trust_ratio_mask: Mask
    stacked_mask: Mask
    layout: Layout

    def unit_ratios(self, params: PyTree) -> PyTree:
        return unit_ratios(params, **self._asdict())

    def per_leaf(
        self, leaves: Leaves, weights: list[Array], ratios: PyTree
    ) -> dict[str, list[Any]]:
        """Each leaf's weights, whether it decays and gets a trust ratio, and its split."""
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


def unless_miscounted(
    name: str, layout: Layout, gradients: list[Array | None], per_leaf: dict[str, Any], eps: Scalar
) -> list[Array | None]:
    """The gradients, with NaN for a leaf whose trust ratio depends on whether it is replicated.

    Counting it once per shard scales both norms alike, which only an `eps` between them notices.
    """
    axes = tuple(guessed_axes(layout))
    if not axes or (isinstance(eps, float) and eps == 0):
        return gradients

    def checked(g: Array | None, w: Array, trusted: Array) -> Array | None:
        if g is None:
            return None
        g, w = jnp.asarray(g), jnp.asarray(w)
        doubt = may_be_replicated([g, w], axes, unless_zero=False).all()
        moves = lax.pmax(jnp.any(w != 0).astype(jnp.int32), axes) > 0  # At 0 the ratio is 1.
        return nan_if_ambiguous(name, doubt & moves & trusted & (eps > 0), g)

    return list(map(checked, gradients, per_leaf["w"], per_leaf["trusted"]))


def ratio_limit(max_trust_ratio: Scalar | None) -> Scalar:
    return positive("max_trust_ratio", math.inf if max_trust_ratio is None else max_trust_ratio)


def layer_norms(x: Array, like: Array, split: Split) -> ScaledNorm:
    """The Euclidean norm of `x` if `like` is a scalar, and otherwise of each of its layers."""
    axes = tuple(range(1, x.ndim)) if like.ndim else None
    return scaled_norm([x], Reduction(axes, (tuple(split),)), per_leaf=True)


class TrustRatio(NamedTuple):
    """The product of three factors, which may overflow although the step that it scales does not.

    Each broadcasts against its leaf.
    """

    first: Array  # A power of two.
    quotient: Array
    last: Array  # A power of two on the same side of 1, so that no partial product overshoots.

    def scale(self, step: Array, rate: Scalar = 1.0) -> Array:
        """`rate * ratio * step`."""
        for factor in self.first, rate * self.quotient, self.last:
            step *= factor.astype(step.dtype)
        return step

    def record(self, like: Array) -> Array:
        """The ratio as the state keeps it, which stops at the largest finite number."""
        ratio = self.first * self.quotient * self.last
        # The next leaf waits for this. Unstored, it would wait only for the factors.
        return materialize(jnp.minimum(ratio, jnp.finfo(like.dtype).max)).reshape(like.shape)


def trust_ratio(
    weights: ScaledNorm,
    step: ScaledNorm,
    enabled: Array,
    coefficient: Scalar = 1.0,
    eps: Array | None = None,
    limit: Array | None = None,
) -> TrustRatio:
    """`min(coefficient * weights / (step + eps), limit)`; 1 if a norm is 0 or it is not enabled."""
    defined = enabled & (weights.scaled != 0) & (step.scaled != 0)
    step = step if eps is None else step.plus(eps)
    quotient = coefficient * weights.scaled * safe_reciprocal(step.scaled)
    first, last, otherwise = step.scale, pow2_reciprocal(weights.scale), 1
    if limit is not None:
        is_limited = defined & (quotient * (first * last) > limit)
        defined, otherwise = defined & ~is_limited, jnp.where(is_limited, limit, 1)
    cancel = (first > 1) != (last > 1)
    factors = (
        jnp.where(defined, jnp.where(cancel, first * last, first), 1),
        jnp.where(defined, quotient, otherwise),
        jnp.where(defined & ~cancel, last, 1),
    )
    # Stored together, they are compiled once, and not again inside each loop that reads one.
    return TrustRatio(*materialize(jnp.stack(jnp.broadcast_arrays(*factors))))
