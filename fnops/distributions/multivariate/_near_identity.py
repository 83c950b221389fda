"""The Cholesky factor of a matrix that is close to the identity."""

import jax.numpy as jnp
from jax import Array


def cholesky_minus_identity(change: Array) -> Array:
    """`cholesky(I + change) - I`, with an error that shrinks with the symmetric `change`.

    A change so large that this would lose digits gives an infinite diagonal entry.
    """
    on_diagonal = jnp.broadcast_to(jnp.eye(change.shape[-1], dtype=bool), change.shape)
    below = jnp.tril(jnp.linalg.cholesky(jnp.where(on_diagonal, 1 + change, change)), -1)
    growth = jnp.diagonal(change, 0, -2, -1)
    excess = growth - jnp.square(below).sum(-1)
    diagonal = jnp.where(
        (excess > -0.75) & (growth < 3), excess / (1 + jnp.sqrt(1 + excess)), jnp.inf
    )
    return jnp.where(on_diagonal, diagonal[..., None], below)
