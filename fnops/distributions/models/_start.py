"""The search for a point from which a sampler can start. The radius and the count are Stan's."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from fnops._core.errors import ArgumentError

RADIUS = 2.0
ATTEMPTS = 100


def find_start(log_density: Callable[[Any], Array], like: Any, key: Array) -> tuple[Any, Array]:
    """A uniform draw with the shapes of `like`, and whether all is finite there."""

    def scalar_density(u: Any) -> Array:
        if (value := log_density(u)).ndim:
            raise ArgumentError(
                f"the log-density has shape {value.shape}, and a sampler needs a scalar; wrap each "
                "part of many entries in `Independent`"
            )
        return value

    @jax.jit
    def search(key: Array) -> tuple[Any, Array]:
        zeros, unravel = ravel_pytree(jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), like))

        def attempt(state: tuple) -> tuple:
            attempt_key = jax.random.fold_in(key, state[0])
            flat = jax.random.uniform(attempt_key, zeros.shape, zeros.dtype, -RADIUS, RADIUS)
            value, gradient = jax.value_and_grad(lambda x: scalar_density(unravel(x)))(flat)
            return state[0] + 1, flat, jnp.isfinite(value) & jnp.isfinite(gradient).all()

        _, flat, is_finite = lax.while_loop(
            lambda state: (state[0] < ATTEMPTS) & ~state[2], attempt, (0, zeros, jnp.array(False))
        )
        return unravel(flat), is_finite

    return search(key)
