"""Langevin dynamics with RMSprop's preconditioner."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from fnops._core.errors import error_context
from fnops._core.keys import checked_key
from fnops._core.trees.paths import PyTree
from fnops._special.squares import safe_sqrt
from optim import _hyperparameters as check
from optim._hyperparameters import Rate, Scalar
from optim._leaves import Leaves, wide_zeros
from optim._moments import squarable
from optim._noise import apply_noisy_rule, heat, new_stream
from optim._rules import next_count, transform
from optim._splits import Layout, checked_layout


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
    learning_rate: Rate,
    *,
    key: Array,
    decay: Scalar = 0.99,
    eps: Scalar = 1e-10,
    temperature: Scalar = 1.0,
    num_data: Scalar = 1,
    adapt_steps: int | None = None,
    axis_name: Layout = None,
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
        rate_at, key = check.schedule(learning_rate), checked_key(key)
        layout = checked_layout(axis_name)
        share, eps = 1 - check.decay_rate("decay", decay), check.non_negative("eps", eps)
        variance_per_rate = heat(temperature, num_data)
        last = check.non_negative("adapt_steps", jnp.inf if adapt_steps is None else adapt_steps)

    def init(params: PyTree) -> PsgldState:
        ones = jax.tree.map(lambda zeros: zeros + 1, wide_zeros(params))
        return PsgldState(jnp.zeros((), jnp.int32), new_stream(key), ones)

    def update(updates: PyTree, state: PsgldState, params: PyTree) -> tuple[PyTree, PsgldState]:
        leaves = Leaves(state.nu)
        rate = rate_at(state.count)
        shared = {
            "rate": rate,
            "std": safe_sqrt(rate * variance_per_rate),
            "share": share,
            "adapts": jnp.asarray(state.count, float) < last,
            "eps": eps,
        }
        updates, new = apply_noisy_rule(
            _rule, leaves, updates, params, state.key, [state.nu], shared, layout
        )
        return updates, PsgldState(next_count(state.count), *new)

    return transform("psgld", PsgldState, init, update)


def _rule(
    g: Array,
    v: Array,
    *,
    noise: Array,
    rate: Array,
    std: Array,
    share: Array,
    adapts: Array,
    eps: Array,
) -> tuple[Array, Array]:
    g = jnp.where(adapts, squarable(g), g)
    v = jnp.where(adapts, (1 - share) * v + share * g * g, v)
    preconditioner = lax.rsqrt(jnp.maximum(v + eps, jnp.finfo(v.dtype).tiny))
    return -rate * preconditioner * g + std * jnp.sqrt(preconditioner) * noise, v
