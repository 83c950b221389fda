"""The multivariate normal distribution, given by its covariance."""

import functools
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.op import op
from fnops._sharding.varying import unify_varying
from fnops.distributions._distribution import Shape
from fnops.distributions.multivariate._multivariate_normal import (
    CholeskyNormal,
    log_density_of_whitened,
    whiten,
)
from fnops.distributions.multivariate._near_identity import cholesky_minus_identity

# Two mirrored correlations may differ by this much, as they do after a product in bfloat16.
_MAX_ASYMMETRY = 0.01


class MultivariateNormal(CholeskyNormal):
    """The normal distribution over vectors, with a `covariance` of shape `(..., d, d)`.

    Each call factors the covariance, once for all the values that share it. If you have its
    Cholesky factor, `MultivariateNormalTriL` is faster and more precise.

    Examples:
        >>> print(fnops.distributions.MultivariateNormal(0.0, [[1.0, 2], [2, 13]]).variance())
        [ 1. 13.]
    """

    covariance: Array

    _requirements = (
        "`loc` must be finite, and `covariance` finite, symmetric and positive definite. Pass a "
        "Cholesky factor to MultivariateNormalTriL. If rounding has made `covariance` singular, "
        "add a little to its diagonal, or use float64"
    )
    _parameter_ndims: ClassVar = {"loc": 1, "covariance": 2}

    def __init__(self, loc: ArrayLike, covariance: ArrayLike) -> None:
        self._set_parameters(loc=loc, covariance=covariance)

    def log_prob(self, x: ArrayLike) -> Array:
        return multivariate_normal_log_prob(x, self.loc, self.covariance)

    def _centred_log_density(self, offset: Array) -> Array:
        return _log_density(*unify_varying((offset, self.covariance)))

    @property
    def event_shape(self) -> Shape:
        return self.covariance.shape[-1:]

    def _check_event_axes(self) -> None:
        self._check_square("covariance")

    def _valid(self) -> Array:
        scales = jnp.sqrt(self._variance())
        asymmetry = (
            (self.covariance - self.covariance.mT) / scales[..., None] / scales[..., None, :]
        )
        return super()._valid() & (jnp.abs(asymmetry) <= _MAX_ASYMMETRY).all((-2, -1))

    def _variance(self) -> Array:
        return jnp.diagonal(self.covariance, 0, -2, -1)

    def _cholesky(self) -> Array:
        # It is NaN unless the matrix is positive definite. XLA merges the calls in one program.
        return jnp.linalg.cholesky(self.covariance)

    def _cholesky_difference(self, other: Self) -> Array:
        # Each factor is rounded, so the difference comes from that of the covariances.
        factor, change = other._cholesky(), self.covariance - other.covariance
        for_rows = factor[..., None, :, :]
        relative = whiten(for_rows, whiten(for_rows, (change + change.mT) / 2).mT)
        return jnp.matmul(factor, cholesky_minus_identity(relative), precision="highest")


@op()
def multivariate_normal_log_prob(x: ArrayLike, loc: ArrayLike, covariance: ArrayLike) -> Array:
    """`-((x - loc) @ inverse(C) @ (x - loc) + log(det(2 pi C))) / 2`.

    `C` is `(covariance + covariance.T) / 2`, so the gradient in `covariance` is symmetric. One that
    is plainly not symmetric, or not positive definite, gives NaN. In float32 the error is about
    1e-7 times the condition number of the correlation matrix, whatever the variances are.

    Examples:
        >>> value = fnops.distributions.multivariate_normal_log_prob([1, 0], 0, [[2, 1], [1, 2]])
        >>> print(f"{value:.4f}")
        -2.7205
    """
    return MultivariateNormal._eval_log_prob(x, loc=loc, covariance=covariance)


def _plain_log_density(offset: Array, covariance: Array) -> Array:
    factor = jnp.linalg.cholesky(covariance)
    return log_density_of_whitened(whiten(factor, offset), jnp.diagonal(factor, 0, -2, -1))


_log_density = custom_jvp(_plain_log_density)


@functools.partial(_log_density.defjvp, symbolic_zeros=True)
def _log_density_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The partial in `C` is `(outer(a, a) - inverse(C)) / 2`, where `C @ a = offset`.

    That takes one triangular solve, where the derivative of the factorization would take several.
    """
    (offset, covariance), (doffset, dcovariance) = primals, tangents
    if isinstance(dcovariance, SymbolicZero):
        return jax.jvp(lambda offset: _plain_log_density(offset, covariance), (offset,), (doffset,))
    einsum = functools.partial(jnp.einsum, precision="highest")
    factor = jnp.linalg.cholesky(covariance)
    identity = jnp.broadcast_to(jnp.eye(factor.shape[-1], dtype=factor.dtype), factor.shape)
    inverse_t = solve_triangular(*unify_varying((factor, identity)), trans="T", lower=True)
    z = einsum("...ij,...i->...j", inverse_t, offset)
    a = einsum("...ij,...j->...i", inverse_t, z)

    half_change = (dcovariance + dcovariance.mT) / 4
    pull = einsum("...ij,...j->...i", half_change, a)
    pull = pull if isinstance(doffset, SymbolicZero) else pull - doffset
    trace = (einsum("...ik,...jk->...ij", inverse_t, inverse_t) * half_change).sum((-2, -1))
    return log_density_of_whitened(z, jnp.diagonal(factor, 0, -2, -1)), (a * pull).sum(-1) - trace
