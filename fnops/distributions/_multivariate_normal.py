"""What the two forms of the multivariate normal distribution share."""

import functools
import math

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from fnops._core.shapes import cut_by_shard, likely_shards
from fnops.distributions._family import Family
from fnops.distributions._normal import LOG_ROOT_2PI, spread_divergence
from fnops.numerics._quotients import logarithm


class MultivariateNormal(Family):
    loc: Array

    def _diagonal(self) -> Array:
        """The diagonal of the covariance's Cholesky factor."""
        raise NotImplementedError

    def _factor(self) -> Array:
        """The covariance's Cholesky factor."""
        raise NotImplementedError

    def _valid(self) -> Array:
        return (jnp.isfinite(self.loc) & (self._diagonal() > 0)).all(-1)

    def _mean(self) -> Array:
        return self.loc

    def _mode(self) -> Array:
        return self.loc

    def _entropy(self) -> Array:
        return (logarithm(self._diagonal()) + (LOG_ROOT_2PI + 0.5)).sum(-1)

    def _kl(self, other: "MultivariateNormal") -> Array:
        factor = other._factor()
        shift = whitened(factor, self.loc - other.loc + jnp.zeros_like(self._diagonal()))
        rows = whitened(factor[..., None, :, :], self._factor().mT)  # The columns of the quotient.
        squares = jnp.square(shift).sum(-1) + jnp.square(jnp.triu(rows, 1)).sum((-2, -1))
        return squares / 2 + spread_divergence(self._diagonal(), other._diagonal()).sum(-1)


def whitened(factor: Array, vectors: Array) -> Array:
    """`inverse(factor) @ vector` for each vector, without repeating a factor that they share."""
    solve = functools.partial(solve_triangular, lower=True)
    if all(size == 1 for size in factor.shape[:-2]):  # The general way would transpose the result.
        rows = vectors.reshape(math.prod(vectors.shape[:-1]), vectors.shape[-1])
        factor, shards = factor.reshape(factor.shape[-2:]), likely_shards(rows, 0, rows.size)
        if shards == 1:
            return solve(factor, rows.T).T.reshape(vectors.shape)
        # XLA splits a batch of systems between devices, but gathers the columns of one.
        factors = jnp.broadcast_to(factor, (shards, *factor.shape))
        return solve(factors, cut_by_shard(rows, 0, shards).mT).mT.reshape(vectors.shape)
    return jnp.vectorize(solve, signature="(d,d),(d)->(d)")(factor, vectors)
