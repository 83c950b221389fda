"""The loop of a rejection sampler."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.values import any_across_vmap
from fnops._sharding.varying import cast_varying, varying_axes
from fnops.distributions._distribution import Shape

# Valid parameters accept about two proposals in three. Invalid ones must not loop for ever.
MAX_TRIES = 64


def rejection_sample(
    key: Array, like: Array, propose: Callable[[Array], tuple[Array, Array]]
) -> Array:
    """The first accepted proposal for each entry of `like`.

    `propose(key)` returns proposals, and a mask of those that are rejected.
    """

    def keep_going(state: tuple) -> Array:
        tries, _, pending = state
        return any_across_vmap(pending) & (tries < MAX_TRIES)

    def attempt(state: tuple) -> tuple:
        tries, value, pending = state
        proposal, rejected = propose(jax.random.fold_in(key, tries))
        return tries + 1, jnp.where(pending, proposal, value), pending & rejected

    start = jnp.int32(0), jnp.zeros_like(like), jnp.ones_like(like, bool)
    return lax.while_loop(keep_going, attempt, start)[1]


def broadcast_to_draws(key: Array, x: Array, shape: Shape) -> Array:
    """`x` with the type of the draws, which a loop's carry needs from the start.

    It has their `shape`, and under `shard_map` it varies over the mesh axes over which `key` does.
    """
    return cast_varying(jnp.broadcast_to(x, shape), varying_axes(jax.random.key_data(key)))
