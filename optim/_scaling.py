"""Transforms that rescale each leaf by its norm."""

from typing import NamedTuple

import optax
from jax import Array

from fnops._core.errors import error_context
from fnops._core.trees.masks import Mask
from fnops._core.trees.paths import PyTree, restructure_like
from fnops._core.trees.replicas import may_be_replicated, nan_if_ambiguous
from optim import _hyperparameters as check
from optim._hyperparameters import Scalar
from optim._leaves import Leaves
from optim._rules import apply_rule, transform
from optim._splits import Layout, Split, checked_layout, guessed_axes, splits
from optim._trust import (
    layer_norms,
    layer_splits,
    ratio_limit,
    trust_ratio,
    unit_ratios,
    unless_miscounted,
)


class TrustRatioState(NamedTuple):
    """The state of `scale_by_trust_ratio`.

    Attributes:
        trust_ratios: Those of the last step: a scalar per leaf, or one per stacked layer.

    Examples:
        >>> print(optim.scale_by_trust_ratio().init(jnp.ones(2)).trust_ratios)
        1.0
    """

    trust_ratios: PyTree


def scale_by_trust_ratio(
    *,
    trust_coefficient: Scalar = 1.0,
    eps: Scalar = 0.0,
    max_trust_ratio: Scalar | None = None,
    mask: Mask = True,
    stacked_mask: Mask = False,
    axis_name: Layout = None,
) -> optax.GradientTransformationExtraArgs:
    """Multiplies each update `u` by `trust_coefficient * |w| / (|u| + eps)`.

    That factor is at most `max_trust_ratio`, and is 1 where either norm is 0 or `mask` is off.
    Chained before `optax.sgd`, this is normalized gradient descent. `update` needs `params`.
    `stacked_mask` and `axis_name` are as in `lamb`.

    Examples:
        >>> scale, w = optim.scale_by_trust_ratio(), jnp.array([3.0, 4.0])
        >>> print(scale.update(jnp.array([0.0, 0.5]), scale.init(w), w)[0])
        [0. 5.]
    """
    with error_context("scale_by_trust_ratio"):
        layout = checked_layout(axis_name)
        constants = {
            "coefficient": check.positive("trust_coefficient", trust_coefficient),
            "eps": check.non_negative("eps", eps),
            "limit": ratio_limit(max_trust_ratio),
        }

    def init(params: PyTree) -> TrustRatioState:
        return TrustRatioState(unit_ratios(params, stacked_mask, layout, mask=mask))

    def update(
        updates: PyTree, state: TrustRatioState, params: PyTree
    ) -> tuple[PyTree, TrustRatioState]:
        # The state has the parameters' structure, but only they have the shapes.
        arrays = Leaves(restructure_like(state.trust_ratios, params), shaped=False)
        leaves = Leaves(arrays.tree(arrays.weights(params)), "`params`")
        gradients = leaves.gradients(updates)
        weights = leaves.float_weights(params, gradients)
        per_leaf = {"w": weights, "trusted": leaves.flags("mask", mask, weights)}
        per_leaf["split"] = layer_splits(layout, leaves.tree(weights), state.trust_ratios)
        gradients = unless_miscounted(
            "scale_by_trust_ratio", layout, gradients, per_leaf, constants["eps"]
        )
        updates, ratios = apply_rule(
            _scale, leaves, gradients, state, constants, per_leaf, in_turn=True
        )
        return updates, TrustRatioState(ratios)

    return transform("scale_by_trust_ratio", TrustRatioState, init, update)


def clip_by_leaf_norm(
    max_norm: Scalar, *, axis_name: Layout = None
) -> optax.GradientTransformationExtraArgs:
    """Scales each leaf whose Euclidean norm exceeds `max_norm` down to it: Keras's `clipnorm`.

    `axis_name` is as in `lamb`.

    Examples:
        >>> clip, gradients = optim.clip_by_leaf_norm(1.0), [jnp.array(-8.0), jnp.array(0.5)]
        >>> print(*clip.update(gradients, clip.init(gradients))[0])
        -1.0 0.5
    """
    with error_context("clip_by_leaf_norm"):
        limit = check.positive("max_norm", max_norm)
        layout = checked_layout(axis_name)

    def update(updates: PyTree, state: optax.EmptyState, params: PyTree) -> tuple:
        leaves = Leaves(updates, "`updates`")
        leaves.check(params)
        gradients, per_leaf = leaves.gradients(updates), {"split": splits(layout, updates)}
        shared = {"limit": limit, "guessed": guessed_axes(layout)}
        return apply_rule(_clip, leaves, gradients, (), shared, per_leaf)[0], state

    return transform("clip_by_leaf_norm", optax.EmptyState, lambda _: optax.EmptyState(), update)


def _scale(
    u: Array,
    ratio: Array,
    *,
    w: Array,
    trusted: Array,
    split: Split,
    coefficient: Array,
    eps: Array,
    limit: Array,
) -> tuple[Array, Array]:
    trust = trust_ratio(
        layer_norms(w, ratio, split), layer_norms(u, ratio, split), trusted, coefficient, eps, limit
    )
    return trust.scale(u), trust.record(ratio)


def _clip(g: Array, *, limit: Array, split: Split, guessed: Split) -> tuple[Array]:
    size = layer_norms(g, limit, split)
    if guessed:
        doubt = may_be_replicated([g], tuple(guessed))[0] & (size.value > limit)
        limit = nan_if_ambiguous("clip_by_leaf_norm", doubt, limit)
    return (size.clip(g, limit),)
