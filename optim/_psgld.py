"""Langevin dynamics with RMSprop's preconditioner."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from fnops._core.errors import error_context
from fnops._core.keys import checked_key
from fnops._core.trees.layout import AxisNameOrSpecs
from fnops._core.trees.paths import PyTree
from fnops._special.arithmetic import safe_sqrt
from optim import _hyperparameters as check
from optim._hyperparameters import Scalar, ScalarOrSchedule
from optim._leaves import Leaves, wide_zeros
from optim._moments import clip_for_squaring
from optim._noise import draw_noise, langevin_variance_per_lr, new_stream
from optim._rules import apply_rule
from optim._transform import init_count, make_transform, next_count


class _Hyperparameters(NamedTuple):
    lr: Array
    noise_std: Array  # sqrt(2 * lr * temperature / num_data)
    alpha: Scalar  # 1 - decay. Subtracting before the cast to float32 keeps its digits.
    eps: Scalar
    is_adapting: Array  # False once `adapt_steps` steps have been taken.


def _rule(g: Array, v: Array, noise: Array, hp: _Hyperparameters) -> tuple[Array, Array]:
    """One step of pSGLD on one leaf: the update and the new `v`. `noise` is standard normal."""
    g = jnp.where(hp.is_adapting, clip_for_squaring(g), g)
    v = jnp.where(hp.is_adapting, (1 - hp.alpha) * v + hp.alpha * g * g, v)
    preconditioner = lax.rsqrt(jnp.maximum(v + hp.eps, jnp.finfo(v.dtype).tiny))
    return -hp.lr * preconditioner * g + hp.noise_std * jnp.sqrt(preconditioner) * noise, v


class PsgldState(NamedTuple):
    """The state of `psgld`.

    Attributes:
        count: Steps taken, as int32.
        key: The noise stream, as uint32 data.
        nu: The moving average of the squared gradients.

    Examples:
        >>> print(optim.psgld(0.1, key=jax.random.key(0)).init(jnp.ones(2)).nu)
        [1. 1.]
    """

    count: Array  # pyright: ignore[reportIncompatibleMethodOverride]
    key: Array
    nu: PyTree


def psgld(
    learning_rate: ScalarOrSchedule,
    *,
    key: Array,
    decay: Scalar = 0.99,
    eps: Scalar = 1e-10,
    temperature: Scalar = 1.0,
    num_data: Scalar = 1,
    adapt_steps: int | None = None,
    axis_name: AxisNameOrSpecs = None,
) -> optax.GradientTransformationExtraArgs:
    """Preconditioned SGLD, after Li et al. (arXiv:1512.07666).

    From `v = 1`, each step sets `v = decay * v + (1 - decay) * g**2`, and is then `sgld`'s with
    `lr / sqrt(v + eps)` for `lr`. Starting at 1 keeps the first steps of usual size at a mode.

    As published, this is **biased** while `v` moves: it leaves out the drift that a preconditioner
    which depends on `w` needs, and no step size is small enough to mend that (see
    arXiv:2403.08609). To sample the posterior, set `adapt_steps` to at most the burn-in.

    Args:
        learning_rate: A float or an optax schedule. This, `key`, `temperature`, `num_data` and
            `axis_name` are as in `sgld`.
        decay: The decay of `v`.
        eps: Added to `v`.
        adapt_steps: After this many steps, `v` freezes. None never freezes it.

    Examples:
        >>> sampler = optim.psgld(0.1, key=jax.random.key(0), decay=0.5, adapt_steps=1)
        >>> _, state = sampler.update(jnp.array(3.0), sampler.init(0.0))
        >>> print(state.nu, sampler.update(jnp.array(100.0), state)[1].nu)
        5.0 5.0
    """
    with error_context("psgld"):
        schedule, key = check.schedule(learning_rate), checked_key(key)
        layout = check.layout(axis_name)
        alpha = 1 - check.decay_rate("decay", decay)
        eps = check.non_negative("eps", eps)
        variance_per_lr = langevin_variance_per_lr(temperature, num_data)
        freeze_at = check.non_negative(
            "adapt_steps", jnp.inf if adapt_steps is None else adapt_steps
        )

    def init(params: PyTree) -> PsgldState:
        ones = jax.tree.map(lambda zeros: zeros + 1, wide_zeros(params))
        return PsgldState(init_count(), new_stream(key), ones)

    def update(updates: PyTree, state: PsgldState, params: PyTree) -> tuple[PyTree, PsgldState]:
        leaves, lr = Leaves(state.nu), schedule(state.count)
        hp = _Hyperparameters(
            lr=lr,
            noise_std=safe_sqrt(lr * variance_per_lr),
            alpha=alpha,
            eps=eps,
            is_adapting=jnp.asarray(state.count, float) < freeze_at,
        )
        gradients = leaves.gradients(updates, real=True)
        leaves.check_optional(params)
        stream, noise = draw_noise(state.key, leaves, gradients, layout)
        updates, nu = apply_rule(_rule, leaves, gradients, state=[state.nu], hp=hp, per_leaf=noise)
        return updates, PsgldState(next_count(state.count), stream, nu)

    return make_transform("psgld", PsgldState, init, update)
