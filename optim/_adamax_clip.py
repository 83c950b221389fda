"""AdaMax that clips each gradient to the size of its recent ones."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from fnops._core.errors import error_context
from fnops._core.trees.paths import PyTree
from fnops._core.values import flush_subnormals
from optim import _hyperparameters as check
from optim._hyperparameters import Scalar, ScalarOrSchedule
from optim._leaves import Leaves, wide_zeros
from optim._moments import bias_correction_factor, one_if_zero
from optim._rules import apply_rule
from optim._transform import init_count, make_transform, next_count


class _Hyperparameters(NamedTuple):
    lr: Array  # It includes the bias correction.
    alpha1: Scalar  # 1 - b1. Subtracting before the cast to float32 keeps its digits.
    b2: Scalar
    eps: Scalar
    clip_multiplier: Scalar | None
    clip_eps: Scalar


def _rule(g: Array, m: Array, v: Array, hp: _Hyperparameters) -> tuple[Array, Array, Array]:
    """One step of AdaMax with clipping on one leaf: the update, and the new `m` and `v`."""
    if hp.clip_multiplier is None:
        v = jnp.maximum(hp.b2 * v, jnp.abs(g))
    else:
        bound = hp.clip_multiplier * v + hp.clip_eps
        v = jnp.maximum(hp.b2 * v, jnp.minimum(jnp.abs(g), bound))
        # With a multiplier of at least `b2`, clipping to the new `v` gives the same `g`. Then `m`
        # does not depend on the old `v`, which XLA can overwrite in place.
        bound = jnp.where(hp.clip_multiplier >= hp.b2, v, bound)
        g = jnp.clip(g, -bound, bound)
    # On a GPU, an idle `m` would stall just above 0, and the weight would never come to rest.
    m = flush_subnormals((1 - hp.alpha1) * m + hp.alpha1 * g)
    return -hp.lr * m / one_if_zero(v + hp.eps), m, v


class AdamaxClipState(NamedTuple):
    """The state of `adamax_clip`.

    Attributes:
        count: Steps taken, as int32.
        mu: The moving average of the clipped gradients.
        nu: The decaying maximum of their magnitudes.

    Examples:
        >>> print(optim.adamax_clip(0.1).init(jnp.ones(2)).nu)
        [0. 0.]
    """

    count: Array  # pyright: ignore[reportIncompatibleMethodOverride]
    mu: PyTree
    nu: PyTree


def adamax_clip(
    learning_rate: ScalarOrSchedule,
    *,
    b1: Scalar = 0.9,
    b2: Scalar = 0.999,
    eps: Scalar = 1e-8,
    clip_multiplier: Scalar | None = 1.2,
    clip_eps: Scalar = 1e-4,
    bias_correction: bool = False,
) -> optax.GradientTransformationExtraArgs:
    """AdaMax with clipping, from Freivalds and Liepins (arXiv:1702.08727).

    Starting from `m = v = 0`, each entry moves by

        g = clip(g, +-(clip_multiplier * v + clip_eps))
        m = b1 * m + (1 - b1) * g
        v = max(b2 * v, |g|)
        w -= learning_rate * m / (v + eps)

    So a spike raises `v` by at most `clip_multiplier`, rather than stall the next thousand steps.

    Args:
        learning_rate: A float or an optax schedule.
        b1: The decay of `m`.
        b2: The decay of `v`.
        eps: Added to `v`.
        clip_multiplier: None turns the clipping off.
        clip_eps: The bound on the first gradient, from which `v` grows.
        bias_correction: Whether `m` is divided by `1 - b1**steps`, as in `optax.adamax`.

    Examples:
        >>> adamax = optim.adamax_clip(0.1, clip_eps=0.5)
        >>> _, state = adamax.update(jnp.array([0.25, 1e6]), adamax.init(jnp.zeros(2)))
        >>> print(state.nu)
        [0.25 0.5 ]
    """
    with error_context("adamax_clip"):
        schedule = check.schedule(learning_rate)
        b1 = check.decay_rate("b1", b1)
        if clip_multiplier is not None:
            clip_multiplier = check.positive("clip_multiplier", clip_multiplier)
        b2 = check.decay_rate("b2", b2)
        eps = check.non_negative("eps", eps)
        clip_eps = check.positive("clip_eps", clip_eps)
        alpha1 = 1 - b1

    def init(params: PyTree) -> AdamaxClipState:
        return AdamaxClipState(init_count(), wide_zeros(params), wide_zeros(params))

    def update(
        updates: PyTree, state: AdamaxClipState, params: PyTree
    ) -> tuple[PyTree, AdamaxClipState]:
        leaves, count = Leaves(state.mu), next_count(state.count)
        gradients = leaves.gradients(updates, real=True)
        leaves.check_optional(params)
        lr = schedule(state.count) * (bias_correction_factor(b1, count) if bias_correction else 1)
        hp = _Hyperparameters(
            lr=lr, alpha1=alpha1, b2=b2, eps=eps, clip_multiplier=clip_multiplier, clip_eps=clip_eps
        )
        updates, mu, nu = apply_rule(_rule, leaves, gradients, state=(state.mu, state.nu), hp=hp)
        return updates, AdamaxClipState(count, mu, nu)

    return make_transform("adamax_clip", AdamaxClipState, init, update)
