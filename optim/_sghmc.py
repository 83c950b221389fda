"""Langevin dynamics with momentum."""

from typing import NamedTuple

import optax
from jax import Array

from fnops._core.errors import error_context
from fnops._core.keys import checked_key
from fnops._core.trees.layout import AxisNameOrSpecs
from fnops._core.trees.paths import PyTree
from fnops._special.arithmetic import safe_sqrt
from optim import _hyperparameters as check
from optim._hyperparameters import Scalar, ScalarOrSchedule
from optim._leaves import Leaves, wide_zeros
from optim._noise import draw_noise, langevin_variance_per_lr, new_stream
from optim._rules import apply_rule
from optim._transform import init_count, make_transform, next_count


class _Hyperparameters(NamedTuple):
    lr: Array
    momentum: Scalar
    noise_std: Array  # sqrt(2 * (1 - momentum) * lr * temperature / num_data)


def _rule(g: Array, v: Array, noise: Array, hp: _Hyperparameters) -> tuple[Array, Array]:
    """One step of SGHMC on one leaf. The new velocity is also the update."""
    v = hp.momentum * v - hp.lr * g + hp.noise_std * noise
    return v, v


class SghmcState(NamedTuple):
    """The state of `sghmc`.

    Attributes:
        count: Steps taken, as int32.
        key: The noise stream, as uint32 data.
        velocity: The momentum, shaped as the parameters.

    Examples:
        >>> print(optim.sghmc(0.1, key=jax.random.key(0)).init(jnp.ones(2)).velocity)
        [0. 0.]
    """

    count: Array  # pyright: ignore[reportIncompatibleMethodOverride]
    key: Array
    velocity: PyTree


def sghmc(
    learning_rate: ScalarOrSchedule,
    *,
    key: Array,
    momentum: Scalar = 0.9,
    temperature: Scalar = 1.0,
    num_data: Scalar = 1,
    axis_name: AxisNameOrSpecs = None,
) -> optax.GradientTransformationExtraArgs:
    """Stochastic gradient Hamiltonian Monte Carlo, after Chen, Fox and Guestrin (2014).

        v = momentum * v - lr * g + sqrt(2 * (1 - momentum) * lr * temperature / num_data) * N(0, 1)
        w += v

    The other arguments are those of `sgld`, which this is at `momentum=0`.

    Examples:
        >>> sampler = optim.sghmc(0.5, key=jax.random.key(0), momentum=0.5, temperature=0.0)
        >>> first, state = sampler.update(jnp.array(2.0), sampler.init(0.0))
        >>> print(first, sampler.update(jnp.array(2.0), state)[0])
        -1.0 -1.5
    """
    with error_context("sghmc"):
        schedule, key = check.schedule(learning_rate), checked_key(key)
        layout = check.layout(axis_name)
        momentum = check.decay_rate("momentum", momentum)
        variance_per_lr = (1 - momentum) * langevin_variance_per_lr(temperature, num_data)

    def init(params: PyTree) -> SghmcState:
        return SghmcState(init_count(), new_stream(key), wide_zeros(params))

    def update(updates: PyTree, state: SghmcState, params: PyTree) -> tuple[PyTree, SghmcState]:
        leaves, lr = Leaves(state.velocity), schedule(state.count)
        hp = _Hyperparameters(lr=lr, momentum=momentum, noise_std=safe_sqrt(lr * variance_per_lr))
        gradients = leaves.gradients(updates, real=True)
        leaves.check_optional(params)
        stream, noise = draw_noise(state.key, leaves, gradients, layout)
        updates, velocity = apply_rule(
            _rule, leaves, gradients, state=[state.velocity], hp=hp, per_leaf=noise
        )
        return updates, SghmcState(next_count(state.count), stream, velocity)

    return make_transform("sghmc", SghmcState, init, update)
