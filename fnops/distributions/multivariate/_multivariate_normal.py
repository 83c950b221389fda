"""What the forms of the multivariate normal distribution share."""

import functools
import math
from typing import Any, Self

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from fnops._core.errors import ArgumentError
from fnops._core.values import is_above_zero, masked
from fnops._special.corrected import with_precise_value
from fnops._special.logs import log_quotient, safe_log
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family
from fnops.distributions._noise import normal
from fnops.distributions.continuous._normal import LOG_SQRT_2PI, kl_of_scales
from fnops.distributions.multivariate._low_rank import LowRank


class VectorNormal(Family):
    """A normal distribution over vectors. A subclass says how its covariance is stored."""

    loc: Array

    def _half_log_det(self) -> Array:
        """Half the logarithm of the covariance's determinant."""
        raise NotImplementedError

    def _root(self) -> Array:
        """A matrix for which the covariance is `root @ root.T`."""
        raise NotImplementedError

    def _squared_norms(self, rows: Array) -> Array:
        """`row @ inverse(covariance) @ row`, for each row of a batch of matrices."""
        raise NotImplementedError

    def _as_low_rank(self) -> LowRank | None:
        """The covariance as a diagonal plus a few columns, or None if it is dense."""
        return None

    def _mean(self) -> Array:
        return self.loc

    def _mode(self) -> Array:
        return self.loc

    def _entropy(self) -> Array:
        return self._half_log_det() + self.event_shape[0] * (LOG_SQRT_2PI + 0.5)

    def _kl(self, other: "VectorNormal") -> Array:
        if (ours := self._as_low_rank()) and (theirs := other._as_low_rank()):
            of_covariances = ours.kl(theirs)
        else:
            trace = other._squared_norms(self._root().mT).sum(-1)
            log_ratio = other._half_log_det() - self._half_log_det()
            of_covariances = (trace - self.event_shape[0]) / 2 + log_ratio
        offset = self.loc - other.loc
        offset = jnp.broadcast_to(offset, _batch_of(offset, of_covariances.ndim) + self.event_shape)
        kl = of_covariances + other._squared_norms(offset[..., None, :])[..., 0] / 2
        return with_precise_value(
            kl, jnp.zeros_like(kl), kl < 0
        )  # Only rounding makes it negative.


class CholeskyNormal(VectorNormal):
    """A normal distribution over vectors that works with its covariance's Cholesky factor."""

    def _cholesky(self) -> Array:
        """The covariance's Cholesky factor."""
        raise NotImplementedError

    def _diagonal(self) -> Array:
        """The diagonal of the covariance's Cholesky factor."""
        return jnp.diagonal(self._cholesky(), 0, -2, -1)

    def _cholesky_difference(self, other: Any) -> Array:
        """This Cholesky factor less that of `other`, precise where the two are close."""
        return self._cholesky() - other._cholesky()

    def _log_prob(self, x: Array) -> Array:
        outside = jnp.abs(x).sum(-1) == jnp.inf  # A sum is faster than `any`.
        value = self._centred_log_density(masked(~jnp.isinf(x), x) - self.loc)
        return jnp.where(outside, -jnp.inf, value)

    def _centred_log_density(self, offset: Array) -> Array:
        return log_density_of_whitened(whiten(self._cholesky(), offset), self._diagonal())

    def _valid(self) -> Array:
        return (jnp.isfinite(self.loc) & is_above_zero(self._diagonal())).all(-1)

    def _sample(self, key: Array, shape: Shape) -> Array:
        z = normal(key, shape + self.event_shape, self._dtype)
        return self.loc + jnp.einsum("...ij,...j->...i", self._cholesky(), z, precision="highest")

    def _entropy(self) -> Array:
        return (safe_log(self._diagonal()) + (LOG_SQRT_2PI + 0.5)).sum(-1)

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array] | None:
        if self.event_shape != other.event_shape:
            return None
        z, change = whiten(other._cholesky(), y - other.loc), self._cholesky_difference(other)
        stretch = jnp.einsum("...ij,...j->...i", change, z, precision="highest")
        # Together, these moves take the whitened `y` to the whitened `x`.
        moves = jnp.broadcast_arrays(x - y, other.loc - self.loc, -stretch)
        moves = whiten(self._cholesky()[..., None, :, :], jnp.stack(moves, -2))
        terms = -(moves * (z + moves.sum(-2) / 2)[..., None, :]).sum(-1)
        logs = log_quotient(self._diagonal(), other._diagonal(), jnp.diagonal(change, 0, -2, -1))
        return [*jnp.unstack(terms, axis=-1), -logs.sum(-1)]

    def _kl(self, other: VectorNormal) -> Array:
        if not isinstance(other, CholeskyNormal):
            return super()._kl(other)
        factor = other._cholesky()
        z = whiten(factor, self.loc - other.loc + jnp.zeros_like(self._diagonal()))
        # These are the columns of `inverse(factor) @ self._cholesky()`, stored as rows.
        rows = whiten(factor[..., None, :, :], self._cholesky().mT)
        squares = jnp.square(z).sum(-1) + jnp.square(jnp.triu(rows, 1)).sum((-2, -1))
        return squares / 2 + kl_of_scales(self._diagonal(), other._diagonal()).sum(-1)

    def _half_log_det(self) -> Array:
        return safe_log(self._diagonal()).sum(-1)

    def _root(self) -> Array:
        return self._cholesky()

    def _squared_norms(self, rows: Array) -> Array:
        return jnp.square(whiten(self._cholesky()[..., None, :, :], rows)).sum(-1)

    def _check_square(self, name: str) -> None:
        """Raises unless the field `name` holds square matrices of the size of `loc`."""
        shape = getattr(self, name).shape
        is_square = len(shape) >= 2 and shape[-2] == shape[-1]
        if not is_square or self.loc.shape[-1:] not in ((), (1,), shape[-1:]):
            raise ArgumentError(
                f"`loc` has shape {self.loc.shape} and `{name}` {shape}; "
                "pass (..., d) and (..., d, d)"
            )


def log_density_of_whitened(z: Array, diagonal: Array) -> Array:
    """The log-density at `loc + factor @ z`, given the diagonal of that Cholesky factor."""
    return (-0.5 * z * z).sum(-1) - (safe_log(diagonal) + LOG_SQRT_2PI).sum(-1)


def _batch_of(vectors: Array, rank: int) -> Shape:
    """The batch shape of `vectors`, of which a scalar stands for one of any rank."""
    return vectors.shape[:-1] if vectors.ndim else (1,) * rank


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
