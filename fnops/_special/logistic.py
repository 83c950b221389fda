"""The logistic function and its integral, with all derivatives precise in both tails."""

import jax.numpy as jnp
from jax import Array

from fnops._core.autodiff.custom_jvp import custom_jvp


@custom_jvp
def sigmoid(x: Array) -> Array:
    """`1 / (1 + exp(-x))`."""
    # This differs from `softplus` on purpose. XLA would store an exponential that the two shared,
    # which is slower than computing it twice.
    small = jnp.exp(jnp.minimum(x, -x))
    return jnp.where(x < 0, small, 1) * (1 / (1 + small))


sigmoid.defjvps(lambda dx, y, x: dx * (y * sigmoid(-x)))


@custom_jvp
def softplus(x: Array) -> Array:
    """`log(1 + exp(x))`."""
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


softplus.defjvps(lambda dx, _, x: dx * sigmoid(x))
