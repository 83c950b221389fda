"""Langevin dynamics with momentum."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from fnops._core.errors import error_context
from fnops._core.keys import checked_key
from fnops._core.trees.paths import PyTree
from fnops._special.squares import safe_sqrt
from optim import _hyperparameters as check
from optim._hyperparameters import Rate, Scalar
from optim._leaves import Leaves, wide_zeros
from optim._noise import apply_noisy_rule, heat, new_stream
from optim._rules import next_count, transform
from optim._splits import Layout, checked_layout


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
    learning_rate: Rate,
    *,
    key: Array,
    momentum: Scalar = 0.9,
    temperature: Scalar = 1.0,
    num_data: Scalar = 1,
    axis_name: Layout = None,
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
        rate_at, key = check.schedule(learning_rate), checked_key(key)
        layout = checked_layout(axis_name)
        momentum = check.decay_rate("momentum", momentum)
        variance_per_rate = (1 - momentum) * heat(temperature, num_data)

    def init(params: PyTree) -> SghmcState:
        return SghmcState(jnp.zeros((), jnp.int32), new_stream(key), wide_zeros(params))

    def update(updates: PyTree, state: SghmcState, params: PyTree) -> tuple[PyTree, SghmcState]:
        leaves = Leaves(state.velocity)
        rate = rate_at(state.count)
        shared = {"rate": rate, "std": safe_sqrt(rate * variance_per_rate), "momentum": momentum}
        updates, new = apply_noisy_rule(
            _rule, leaves, updates, params, state.key, [state.velocity], shared, layout
        )
        return updates, SghmcState(next_count(state.count), *new)

    return transform("sghmc", SghmcState, init, update)


def _rule(
    g: Array, v: Array, *, noise: Array, rate: Array, std: Array, momentum: Array
) -> tuple[Array, Array]:
    v = momentum * v - rate * g + std * noise
    return v, v
