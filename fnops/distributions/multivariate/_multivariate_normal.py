"""What the two forms of the multivariate normal distribution share."""

import functools
import math

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from fnops._core.values import is_above_zero
from fnops._special.logs import safe_log
from fnops.distributions._family import Family
from fnops.distributions.continuous._normal import LOG_SQRT_2PI, kl_of_scales


class MultivariateNormal(Family):
    """A normal distribution over vectors, given by its mean and its Cholesky factor."""

    loc: Array

    def _diagonal(self) -> Array:
        """The diagonal of the covariance's Cholesky factor."""
        raise NotImplementedError

    def _cholesky(self) -> Array:
        """The covariance's Cholesky factor."""
        raise NotImplementedError

    def _valid(self) -> Array:
        return (jnp.isfinite(self.loc) & is_above_zero(self._diagonal())).all(-1)

    def _mean(self) -> Array:
        return self.loc

    def _mode(self) -> Array:
        return self.loc

    def _entropy(self) -> Array:
        return (safe_log(self._diagonal()) + (LOG_SQRT_2PI + 0.5)).sum(-1)

    def _kl(self, other: "MultivariateNormal") -> Array:
        factor = other._cholesky()
        z = whiten(factor, self.loc - other.loc + jnp.zeros_like(self._diagonal()))
        # These are the columns of `inverse(factor) @ self._cholesky()`, stored as rows.
        rows = whiten(factor[..., None, :, :], self._cholesky().mT)
        squares = jnp.square(z).sum(-1) + jnp.square(jnp.triu(rows, 1)).sum((-2, -1))
        return squares / 2 + kl_of_scales(self._diagonal(), other._diagonal()).sum(-1)


def whiten(factor: Array, vectors: Array) -> Array:
    """`inverse(factor) @ vector` for each vector, without repeating a factor that they share."""
    solve = functools.partial(solve_triangular, lower=True)
    if any(size != 1 for size in factor.shape[:-2]):
        return jnp.vectorize(solve, signature="(d,d),(d)->(d)")(factor, vectors)
    width, count = vectors.shape[-1], math.prod(vectors.shape[:-1])
    factor = factor.reshape(width, width)
    if isinstance(count, int) and count < width:
        return solve(factor, vectors.reshape(count, width).T).T.reshape(vectors.shape)
    # For many vectors a product with the inverse is faster, and it leaves a sharded batch in place.
    # Solving for the inverse's rows, and not its columns, gives the product a solve's error bound.
    inverse_t = solve(factor, jnp.eye(width, dtype=factor.dtype), trans="T")
    return jnp.matmul(vectors, inverse_t, precision="highest")
