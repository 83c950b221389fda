"""Transforms that rescale each leaf by its norm."""

from typing import NamedTuple

import optax
from jax import Array

from fnops._core.errors import error_context
from fnops._core.trees.layout import AxisNameOrSpecs, SplitAxes
from fnops._core.trees.masks import Mask
from fnops._core.trees.paths import PyTree, restructure_like
from fnops._core.trees.replicas import may_be_replicated, nan_if_ambiguous
from optim import _hyperparameters as check
from optim._hyperparameters import Scalar
from optim._layer_groups import apply_layer_rule
from optim._layers import (
    Layer,
    LayerOptions,
    leaf_norm,
    nan_if_ratio_is_ambiguous,
    records_trust_ratio,
)
from optim._leaves import Leaves
from optim._rules import apply_rule
from optim._transform import make_transform
from optim._trust_ratio import TrustRatio, trust_ratio


class _TrustHyperparameters(NamedTuple):
    trust_coefficient: Scalar
    eps: Scalar
    max_ratio: Scalar


@records_trust_ratio
def _trust_rule(u: Array, layer: Layer, hp: _TrustHyperparameters) -> tuple[Array, TrustRatio]:
    """Multiplies one leaf's update by `min(trust_coefficient * |w| / (|u| + eps), max_ratio)`."""
    ratio = trust_ratio(
        layer.norm(layer.weights),
        layer.norm(u),
        layer.has_trust_ratio,
        coefficient=hp.trust_coefficient,
        eps=hp.eps,
        max_ratio=hp.max_ratio,
    )
    return ratio.times(u), ratio


def _clip_rule(g: Array, split: SplitAxes, hp: tuple[Array, SplitAxes]) -> tuple[Array]:
    """Multiplies one leaf's gradient by `min(1, max_norm / |g|)`."""
    max_norm, unchecked_axes = hp
    norm = leaf_norm(g, split)
    if unchecked_axes:
        ambiguous = may_be_replicated([g], unchecked_axes)[0] & (norm.value > max_norm)
        max_norm = nan_if_ambiguous("clip_by_leaf_norm", ambiguous, max_norm)
    return (norm.clip(g, max_norm),)


class TrustRatioState(NamedTuple):
    """The state of `scale_by_trust_ratio`.

    Attributes:
        trust_ratios: The last step's ratios: a scalar per leaf, or one per stacked layer.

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
    axis_name: AxisNameOrSpecs = None,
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
        options = LayerOptions(
            trust_ratio_mask=mask,
            trust_ratio_mask_name="mask",
            stacked_mask=stacked_mask,
            layout=check.layout(axis_name),
        )
        hp = _TrustHyperparameters(
            trust_coefficient=check.positive("trust_coefficient", trust_coefficient),
            eps=check.non_negative("eps", eps),
            max_ratio=check.max_trust_ratio(max_trust_ratio),
        )

    def init(params: PyTree) -> TrustRatioState:
        return TrustRatioState(options.init_ratios(params))

    def update(
        updates: PyTree, state: TrustRatioState, params: PyTree
    ) -> tuple[PyTree, TrustRatioState]:
        # The ratios say which leaves are trained, but only the parameters have their shapes.
        trained = Leaves(restructure_like(state.trust_ratios, params), check_shapes=False)
        leaves = Leaves(trained.unflatten(trained.weights(params)), "`params`")
        gradients = leaves.gradients(updates)
        layers = options.layers(leaves, params, gradients, state.trust_ratios)
        gradients = nan_if_ratio_is_ambiguous(
            "scale_by_trust_ratio", gradients, layers, layout=options.layout, eps=hp.eps
        )
        updates, ratios = apply_layer_rule(
            _trust_rule, leaves, gradients, state=state, hp=hp, layers=layers
        )
        return updates, TrustRatioState(ratios)

    return make_transform("scale_by_trust_ratio", TrustRatioState, init, update)


def clip_by_leaf_norm(
    max_norm: Scalar, *, axis_name: AxisNameOrSpecs = None
) -> optax.GradientTransformationExtraArgs:
    """Scales each leaf whose Euclidean norm exceeds `max_norm` down to it: Keras's `clipnorm`.

    `axis_name` is as in `lamb`.

    Examples:
        >>> clip, gradients = optim.clip_by_leaf_norm(1.0), [jnp.array(-8.0), jnp.array(0.5)]
        >>> print(*clip.update(gradients, clip.init(gradients))[0])
        -1.0 0.5
    """
    with error_context("clip_by_leaf_norm"):
        max_norm = check.positive("max_norm", max_norm)
        layout = check.layout(axis_name)

    def init(params: PyTree) -> optax.EmptyState:
        return optax.EmptyState()

    def update(updates: PyTree, state: optax.EmptyState, params: PyTree) -> tuple:
        leaves = Leaves(updates, "`updates`")
        leaves.check_optional(params)
        gradients, splits = leaves.gradients(updates), layout.split_axes(updates)
        hp = max_norm, layout.unchecked_axes()
        (updates,) = apply_rule(_clip_rule, leaves, gradients, hp=hp, per_leaf=splits)
        return updates, state

    return make_transform("clip_by_leaf_norm", optax.EmptyState, init, update)
