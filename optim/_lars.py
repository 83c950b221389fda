"""LARS: momentum SGD, scaled per layer to the size of the weights."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from fnops._core.arguments import option
from fnops._core.errors import error_context
from fnops._core.trees.layout import AxisNameOrSpecs
from fnops._core.trees.masks import Mask
from fnops._core.trees.paths import PyTree
from fnops._core.values import flush_subnormals
from optim import _hyperparameters as check
from optim._hyperparameters import Scalar, ScalarOrSchedule
from optim._layer_groups import apply_layer_rule
from optim._layers import Layer, LayerOptions, nan_if_ratio_is_ambiguous, records_trust_ratio
from optim._leaves import Leaves, wide_zeros
from optim._transform import init_count, make_transform, next_count
from optim._trust_ratio import TrustRatio, trust_ratio


@records_trust_ratio
def _rule(g: Array, v: Array, layer: Layer, hp: "_Hyperparameters") -> tuple:
    """One step of LARS on one leaf: the update, the new velocity, and the trust ratio."""
    w, weight_decay = layer.weights, jnp.where(layer.has_weight_decay, hp.weight_decay, 0)
    w_norm = layer.norm(w)
    d = g + weight_decay * w

    def ratio_to(x: Array, eps: Scalar) -> TrustRatio:
        """`trust_coefficient * |w| / (|x| + eps)`."""
        return trust_ratio(
            w_norm, layer.norm(x), layer.has_trust_ratio, coefficient=hp.trust_coefficient, eps=eps
        )

    if hp.variant == "post_momentum":
        u, v = _momentum(d, v, hp)
        ratio = ratio_to(u, hp.eps)
        return ratio.times(u, -hp.lr), v, ratio
    if hp.variant == "paper":
        ratio = ratio_to(g, w_norm.times(weight_decay) + hp.eps)
    else:
        ratio = ratio_to(d, hp.eps)
    step, v = _momentum(ratio.times(d, hp.lr), v, hp)
    return -step, v, ratio


def _momentum(s: Array, v: Array, hp: "_Hyperparameters") -> tuple[Array, Array]:
    """The momentum of `s`, and the new velocity."""
    # On a GPU, an idle `v` would stall just above 0, and a ratio would scale it to full steps.
    v = flush_subnormals(hp.momentum * v + s)
    return hp.momentum * v + s if hp.nesterov else v, v


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Hyperparameters:
    lr: Array
    momentum: Scalar
    weight_decay: Scalar
    trust_coefficient: Scalar
    eps: Scalar
    variant: str = dataclasses.field(metadata={"static": True})
    nesterov: bool = dataclasses.field(metadata={"static": True})


class LarsState(NamedTuple):
    """The state of `lars`.

    Attributes:
        count: Steps taken, as int32.
        velocity: The momentum, shaped as the parameters.
        trust_ratios: The last step's ratios: a scalar per leaf, or one per stacked layer.

    Examples:
        >>> print(optim.lars(0.1).init({"w": jnp.ones(2)}).velocity["w"])
        [0. 0.]
    """

    count: Array  # pyright: ignore[reportIncompatibleMethodOverride]
    velocity: PyTree
    trust_ratios: PyTree


def lars(
    learning_rate: ScalarOrSchedule,
    *,
    momentum: Scalar = 0.9,
    weight_decay: Scalar = 0.0,
    trust_coefficient: Scalar = 0.001,
    eps: Scalar = 0.0,
    nesterov: bool = False,
    variant: str = "classic",
    weight_decay_mask: Mask = True,
    trust_ratio_mask: Mask = True,
    stacked_mask: Mask = False,
    axis_name: AxisNameOrSpecs = None,
) -> optax.GradientTransformationExtraArgs:
    """LARS, from You et al., "Large Batch Training of Convolutional Networks" (arXiv:1708.03888).

    With `d = g + weight_decay * w` and `c = trust_coefficient`, the variants are

        "classic":        w -= momentum of  lr * c * |w| / (|d| + eps) * d
        "paper":          w -= momentum of  lr * c * |w| / (|g| + weight_decay * |w| + eps) * d
        "post_momentum":  u = momentum of d;  w -= lr * c * |w| / (|u| + eps) * u

    The momentum of `s` is `v = momentum * v + s`, or with `nesterov` then `momentum * v + s`. The
    trust ratio, `c` included, is 1 where `|w|` is 0 or `|d|`, `|g|` or `|u|` respectively is.
    Masks, `axis_name` and dtypes are as in `lamb`, and `update` needs `params`.

    Examples:
        >>> lars, w = optim.lars(0.1, trust_coefficient=1.0), jnp.array([3.0, 4.0])
        >>> updates, state = lars.update(jnp.array([0.0, 100.0]), lars.init(w), w)
        >>> print(*(f"{x:.3f}" for x in optax.apply_updates(w, updates)))
        3.000 3.500
    """
    with error_context("lars"):
        schedule = check.schedule(learning_rate)
        variant = option("variant", variant, ("classic", "paper", "post_momentum"))
        nesterov = bool(nesterov)
        momentum = check.decay_rate("momentum", momentum)
        weight_decay = check.non_negative("weight_decay", weight_decay)
        trust_coefficient = check.positive("trust_coefficient", trust_coefficient)
        eps = check.non_negative("eps", eps)
        options = LayerOptions(
            weight_decay_mask=weight_decay_mask,
            trust_ratio_mask=trust_ratio_mask,
            stacked_mask=stacked_mask,
            layout=check.layout(axis_name),
        )

    def init(params: PyTree) -> LarsState:
        ratios = options.init_ratios(params)
        return LarsState(init_count(), wide_zeros(params), ratios)

    def update(updates: PyTree, state: LarsState, params: PyTree) -> tuple[PyTree, LarsState]:
        leaves = Leaves(state.velocity)
        gradients = leaves.gradients(updates)
        layers = options.layers(leaves, params, gradients, state.trust_ratios)
        gradients = nan_if_ratio_is_ambiguous(
            "lars", gradients, layers, layout=options.layout, eps=eps
        )
        hp = _Hyperparameters(
            lr=schedule(state.count),
            momentum=momentum,
            weight_decay=weight_decay,
            trust_coefficient=trust_coefficient,
            eps=eps,
            variant=variant,
            nesterov=nesterov,
        )
        trees = state.velocity, state.trust_ratios
        updates, velocity, ratios = apply_layer_rule(
            _rule, leaves, gradients, state=trees, hp=hp, layers=layers
        )
        return updates, LarsState(next_count(state.count), velocity, ratios)

    return make_transform("lars", LarsState, init, update)
