"""LAMB: Adam's direction, scaled per layer to the size of the weights."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from fnops._core.errors import error_context
from fnops._core.trees.masks import Mask
from fnops._core.trees.paths import PyTree
from fnops._special.squares import safe_sqrt
from optim import _hyperparameters as check
from optim._hyperparameters import Rate, Scalar
from optim._leaves import Leaves, wide_zeros
from optim._moments import settled, squarable
from optim._rules import apply_rule, next_count, transform
from optim._splits import Layout, Split, checked_layout
from optim._trust import LayerMasks, layer_norms, ratio_limit, trust_ratio


class LambState(NamedTuple):
    """The state of `lamb`.

    Attributes:
        count: Steps taken, as int32.
        mu: The moving average of the gradients.
        nu: That of their squares.
        trust_ratios: Those of the last step: a scalar per leaf, or one per stacked layer.

    Examples:
        >>> print(optim.lamb(0.1).init(jnp.ones(2, jnp.bfloat16)).nu.dtype)
        float32
    """

    count: Array  # pyright: ignore[reportIncompatibleMethodOverride]
    mu: PyTree
    nu: PyTree
    trust_ratios: PyTree


def lamb(
    learning_rate: Rate,
    *,
    b1: Scalar = 0.9,
    b2: Scalar = 0.999,
    eps: Scalar = 1e-6,
    weight_decay: Scalar = 0.0,
    weight_decay_mask: Mask = True,
    trust_ratio_mask: Mask = True,
    stacked_mask: Mask = False,
    bias_correction: bool = True,
    max_trust_ratio: Scalar | None = None,
    axis_name: Layout = None,
) -> optax.GradientTransformationExtraArgs:
    """LAMB, from You et al., "Large Batch Optimization for Deep Learning" (arXiv:1904.00962).

    With Adam's moments `m` and `v`, each leaf `w` moves by

        u = m_hat / (sqrt(v_hat) + eps) + weight_decay * w
        w -= learning_rate * |w| / |u| * u

    The trust ratio `|w| / |u|` is 1 where either norm is 0. The state and the arithmetic are at
    least float32, and each update has its gradient's dtype. `update` needs `params`.

    Args:
        learning_rate: A float or an optax schedule.
        b1: The decay of `m`.
        b2: The decay of `v`.
        eps: Added to `sqrt(v_hat)`.
        weight_decay: The strength of the decay.
        weight_decay_mask: The leaves that decay. Each mask is a bool, a `Selector`, a tree or tree
            prefix of bools, or a function from the parameters to such a tree.
        trust_ratio_mask: The leaves that get a trust ratio. The others take AdamW's step.
        stacked_mask: The leaves that hold one layer per index of axis 0, as under `lax.scan`.
            They get one ratio per layer.
        bias_correction: Whether `m` and `v` are divided by `1 - b**steps`.
        max_trust_ratio: An upper limit for the ratio.
        axis_name: Only for parameters that are split inside `shard_map`, so that norms span whole
            leaves: their mesh axes, or their `PartitionSpec`s as a tree or tree prefix. Stacked
            leaves and `check_vma=False` need the specs.

    Examples:
        >>> params = {"kernel": jnp.array([3.0, 4.0]), "bias": jnp.zeros(1)}
        >>> kernels = optim.exclude("bias")
        >>> lamb = optim.lamb(0.1, weight_decay=0.5, weight_decay_mask=kernels)
        >>> gradients = {"kernel": jnp.array([1.0, -2.0]), "bias": jnp.ones(1)}
        >>> updates, state = lamb.update(gradients, lamb.init(params), params)
        >>> print(*(f"{x:.3f}" for x in optax.apply_updates(params, updates)["kernel"]))
        2.536 3.814
    """
    with error_context("lamb"):
        rate_at = check.schedule(learning_rate)
        b1, b2 = check.decay_rate("b1", b1), check.decay_rate("b2", b2)
        constants = {
            "m_share": 1 - b1,
            "v_share": 1 - b2,
            "eps": check.non_negative("eps", eps),
            "weight_decay": check.non_negative("weight_decay", weight_decay),
            "limit": ratio_limit(max_trust_ratio),
        }
        masks = LayerMasks(
            weight_decay_mask, trust_ratio_mask, stacked_mask, checked_layout(axis_name)
        )

    def init(params: PyTree) -> LambState:
        mu, nu = wide_zeros(params), jax.tree.map(jnp.real, wide_zeros(params))
        return LambState(jnp.zeros((), jnp.int32), mu, nu, masks.unit_ratios(params))

    def update(updates: PyTree, state: LambState, params: PyTree) -> tuple[PyTree, LambState]:
        leaves, count = Leaves(state.mu), next_count(state.count)
        gradients = leaves.gradients(updates)
        weights = leaves.float_weights(params, gradients)
        per_leaf = masks.per_leaf(leaves, weights, state.trust_ratios)
        shared = {
            **constants,
            "rate": rate_at(state.count),
            "m_unbias": check.bias_factor(b1, count) if bias_correction else 1.0,
            "rms_unbias": jnp.sqrt(check.bias_factor(b2, count)) if bias_correction else 1.0,
        }
        updates, *new = apply_rule(
            _rule, leaves, gradients, state[1:], shared, per_leaf, in_turn=True
        )
        return updates, LambState(count, *new)

    return transform("lamb", LambState, init, update)


def _rule(
    g: Array,
    m: Array,
    v: Array,
    ratio: Array,
    *,
    w: Array,
    decayed: Array,
    trusted: Array,
    split: Split,
    rate: Array,
    m_share: Array,
    v_share: Array,
    m_unbias: Array,
    rms_unbias: Array,
    eps: Array,
    weight_decay: Array,
    limit: Array,
) -> tuple[Array, ...]:
    g = squarable(g)
    m = settled((1 - m_share) * m + m_share * g)
    v = (1 - v_share) * v + (v_share * g * g.conj()).real
    scale = safe_sqrt(v) * rms_unbias + eps
    u = m * m_unbias / jnp.where(scale == 0, 1, scale) + jnp.where(decayed, weight_decay, 0) * w
    trust = trust_ratio(
        layer_norms(w, ratio, split), layer_norms(u, ratio, split), trusted, limit=limit
    )
    return trust.scale(u, -rate), m, v, trust.record(ratio)
