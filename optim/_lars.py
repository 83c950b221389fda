"""LARS: momentum SGD, scaled per layer to the size of the weights."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from fnops._core.arguments import option
from fnops._core.errors import error_context
from fnops._core.trees.masks import Mask
from fnops._core.trees.paths import PyTree
from optim import _hyperparameters as check
from optim._hyperparameters import Rate, Scalar
from optim._leaves import Leaves, wide_zeros
from optim._moments import settled
from optim._rules import apply_rule, next_count, transform
from optim._splits import Layout, Split, checked_layout
from optim._trust import LayerMasks, layer_norms, trust_ratio, unless_miscounted

VARIANTS = ("classic", "paper", "post_momentum")


class LarsState(NamedTuple):
    """The state of `lars`.

    Attributes:
        count: Steps taken, as int32.
        velocity: The momentum, shaped as the parameters.
        trust_ratios: Those of the last step: a scalar per leaf, or one per stacked layer.

    Examples:
        >>> print(optim.lars(0.1).init({"w": jnp.ones(2)}).velocity["w"])
        [0. 0.]
    """

    count: Array  # pyright: ignore[reportIncompatibleMethodOverride]
    velocity: PyTree
    trust_ratios: PyTree


def lars(
    learning_rate: Rate,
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
    axis_name: Layout = None,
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
        rate_at = check.schedule(learning_rate)
        rule = _RULES[option("variant", variant, VARIANTS), bool(nesterov)]
        constants = {
            "momentum": check.decay_rate("momentum", momentum),
            "weight_decay": check.non_negative("weight_decay", weight_decay),
            "coefficient": check.positive("trust_coefficient", trust_coefficient),
            "eps": check.non_negative("eps", eps),
        }
        masks = LayerMasks(
            weight_decay_mask, trust_ratio_mask, stacked_mask, checked_layout(axis_name)
        )

    def init(params: PyTree) -> LarsState:
        ratios = masks.unit_ratios(params)
        return LarsState(jnp.zeros((), jnp.int32), wide_zeros(params), ratios)

    def update(updates: PyTree, state: LarsState, params: PyTree) -> tuple[PyTree, LarsState]:
        leaves = Leaves(state.velocity)
        gradients = leaves.gradients(updates)
        weights = leaves.float_weights(params, gradients)
        per_leaf = masks.per_leaf(leaves, weights, state.trust_ratios)
        gradients = unless_miscounted("lars", masks.layout, gradients, per_leaf, constants["eps"])
        shared = {**constants, "rate": rate_at(state.count)}
        updates, *new = apply_rule(
            rule, leaves, gradients, state[1:], shared, per_leaf, in_turn=True
        )
        return updates, LarsState(next_count(state.count), *new)

    return transform("lars", LarsState, init, update)


def _rule(
    variant: str,
    nesterov: bool,
    g: Array,
    v: Array,
    ratio: Array,
    *,
    w: Array,
    decayed: Array,
    trusted: Array,
    split: Split,
    rate: Array,
    momentum: Array,
    weight_decay: Array,
    coefficient: Array,
    eps: Array,
) -> tuple[Array, ...]:
    def with_momentum(s: Array) -> tuple[Array, Array]:
        new = settled(momentum * v + s)
        return momentum * new + s if nesterov else new, new

    decay, w_norm = jnp.where(decayed, weight_decay, 0), layer_norms(w, ratio, split)
    d = g + decay * w
    if variant == "post_momentum":
        u, v = with_momentum(d)
        trust = trust_ratio(w_norm, layer_norms(u, ratio, split), trusted, coefficient, eps)
        return trust.scale(u, -rate), v, trust.record(ratio)
    measured, eps = (g, w_norm.times(decay) + eps) if variant == "paper" else (d, eps)
    trust = trust_ratio(w_norm, layer_norms(measured, ratio, split), trusted, coefficient, eps)
    step, v = with_momentum(trust.scale(d, rate))
    return -step, v, trust.record(ratio)


_RULES = {(v, n): functools.partial(_rule, v, n) for v in VARIANTS for n in (False, True)}
