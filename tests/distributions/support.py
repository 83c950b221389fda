"""Helpers for the tests of the combinators that modify a distribution."""

import jax
import jax.numpy as jnp
import numpy as np


def columns(rows):
    return tuple(np.array(rows, "f4").T)


def value_and_gradients(function, *arguments):
    """For an elementwise function. The gradients are stacked."""

    def both(*arguments):
        value, pullback = jax.vjp(function, *arguments)
        return value, jnp.stack(pullback(jnp.ones_like(value)))

    return jax.tree.map(np.asarray, jax.jit(both)(*arguments))
