"""LAMB: Adam's direction, scaled per layer to the size of the weights."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from fnops._core.errors import error_context
from fnops._core.trees.layout import AxisNameOrSpecs
from fnops._core.trees.masks import Mask
from fnops._core.trees.paths import PyTree
from fnops._core.values import flush_subnormals
from fnops._special.arithmetic import safe_sqrt
from optim import _hyperparameters as check
from optim._hyperparameters import Scalar, ScalarOrSchedule
from optim._layer_groups import apply_layer_rule
from optim._layers import Layer, LayerOptions, records_trust_ratio
from optim._leaves import Leaves, wide_zeros
from optim._moments import bias_correction_factor, clip_for_squaring, one_if_zero
from optim._transform import init_count, make_transform, next_count
from optim._trust_ratio import trust_ratio


class _Hyperparameters(NamedTuple):
    lr: Array
    alpha1: Scalar  # 1 - b1. Subtracting before the cast to float32 keeps its digits.
    alpha2: Scalar  # 1 - b2
    m_correction: Scalar  # 1 / (1 - b1**steps)
    sqrt_v_correction: Scalar  # 1 / sqrt(1 - b2**steps)
    eps: Scalar
    weight_decay: Scalar
    max_ratio: Scalar


@records_trust_ratio
def _rule(g: Array, m: Array, v: Array, layer: Layer, hp: _Hyperparameters) -> tuple:
    """One step of LAMB on one leaf: the update, the new moments, and the trust ratio."""
    w, g = layer.weights, clip_for_squaring(g)
    # On a GPU, an idle `m` would stall just above 0, and the ratio would scale it to full steps.
    m = flush_subnormals((1 - hp.alpha1) * m + hp.alpha1 * g)
    v = (1 - hp.alpha2) * v + (hp.alpha2 * g * g.conj()).real
    sqrt_v_hat, m_hat = safe_sqrt(v) * hp.sqrt_v_correction, m * hp.m_correction
    weight_decay = jnp.where(layer.has_weight_decay, hp.weight_decay, 0)
    u = m_hat / one_if_zero(sqrt_v_hat + hp.eps) + weight_decay * w
    ratio = trust_ratio(layer.norm(w), layer.norm(u), layer.has_trust_ratio, max_ratio=hp.max_ratio)
    return ratio.times(u, -hp.lr), m, v, ratio


class LambState(NamedTuple):
    """The state of `lamb`.

    Attributes:
        count: Steps taken, as int32.
        mu: The moving average of the gradients.
        nu: The moving average of their squares.
        trust_ratios: The last step's ratios: a scalar per leaf, or one per stacked layer.

    Examples:
        >>> print(optim.lamb(0.1).init(jnp.ones(2, jnp.bfloat16)).nu.dtype)
        float32
    """

    count: Array  # pyright: ignore[reportIncompatibleMethodOverride]
    mu: PyTree
    nu: PyTree
    trust_ratios: PyTree


def lamb(
    learning_rate: ScalarOrSchedule,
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
    axis_name: AxisNameOrSpecs = None,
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
        schedule = check.schedule(learning_rate)
        b1, b2 = check.decay_rate("b1", b1), check.decay_rate("b2", b2)
        eps = check.non_negative("eps", eps)
        weight_decay = check.non_negative("weight_decay", weight_decay)
        max_ratio = check.max_trust_ratio(max_trust_ratio)
        options = LayerOptions(
            weight_decay_mask=weight_decay_mask,
            trust_ratio_mask=trust_ratio_mask,
            stacked_mask=stacked_mask,
            layout=check.layout(axis_name),
        )
        alpha1, alpha2 = 1 - b1, 1 - b2

    def init(params: PyTree) -> LambState:
        mu, nu = wide_zeros(params), jax.tree.map(jnp.real, wide_zeros(params))
        return LambState(init_count(), mu, nu, options.init_ratios(params))

    def update(updates: PyTree, state: LambState, params: PyTree) -> tuple[PyTree, LambState]:
        leaves, count = Leaves(state.mu), next_count(state.count)
        gradients = leaves.gradients(updates)
        layers = options.layers(leaves, params, gradients, state.trust_ratios)
        hp = _Hyperparameters(
            lr=schedule(state.count),
            alpha1=alpha1,
            alpha2=alpha2,
            m_correction=bias_correction_factor(b1, count) if bias_correction else 1.0,
            sqrt_v_correction=jnp.sqrt(bias_correction_factor(b2, count))
            if bias_correction
            else 1.0,
            eps=eps,
            weight_decay=weight_decay,
            max_ratio=max_ratio,
        )
        trees = state.mu, state.nu, state.trust_ratios
        updates, mu, nu, ratios = apply_layer_rule(
            _rule, leaves, gradients, state=trees, hp=hp, layers=layers
        )
        return updates, LambState(count, mu, nu, ratios)

    return make_transform("lamb", LambState, init, update)
