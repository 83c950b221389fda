"""AdaMax that clips each gradient to the size of its recent ones."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from fnops._core.errors import error_context
from fnops._core.trees.paths import PyTree
from optim import _hyperparameters as check
from optim._hyperparameters import Rate, Scalar
from optim._leaves import Leaves, wide_zeros
from optim._moments import settled
from optim._rules import apply_rule, next_count, transform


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
    learning_rate: Rate,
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
        rate_at, b1 = check.schedule(learning_rate), check.decay_rate("b1", b1)
        if clip_multiplier is not None:
            clip_multiplier = check.positive("clip_multiplier", clip_multiplier)
        constants = {
            "m_share": 1 - b1,
            "b2": check.decay_rate("b2", b2),
            "eps": check.non_negative("eps", eps),
            "growth": clip_multiplier,
            "floor": check.positive("clip_eps", clip_eps),
        }

    def init(params: PyTree) -> AdamaxClipState:
        return AdamaxClipState(jnp.zeros((), jnp.int32), wide_zeros(params), wide_zeros(params))

    def update(
        updates: PyTree, state: AdamaxClipState, params: PyTree
    ) -> tuple[PyTree, AdamaxClipState]:
        leaves, count = Leaves(state.mu), next_count(state.count)
        gradients = leaves.gradients(updates, real=True)
        leaves.check(params)
        rate = rate_at(state.count) * (check.bias_factor(b1, count) if bias_correction else 1)
        updates, *new = apply_rule(_rule, leaves, gradients, state[1:], {**constants, "rate": rate})
        return updates, AdamaxClipState(count, *new)

    return transform("adamax_clip", AdamaxClipState, init, update)


def _rule(
    g: Array,
    m: Array,
    v: Array,
    *,
    rate: Array,
    m_share: Array,
    b2: Array,
    eps: Array,
    growth: Array | None,
    floor: Array,
) -> tuple[Array, ...]:
    bound = None if growth is None else growth * v + floor
    v = jnp.maximum(b2 * v, jnp.abs(g) if bound is None else jnp.minimum(jnp.abs(g), bound))
    if growth is not None and bound is not None:
        # For any usual multiplier the new v clips just as the bound does. Then m does not need the
        # old v, which can be overwritten in place.
        bound = jnp.where(growth >= b2, v, bound)
        g = jnp.clip(g, -bound, bound)
    m = settled((1 - m_share) * m + m_share * g)
    return -rate * m / jnp.where(v + eps == 0, 1, v + eps), m, v
