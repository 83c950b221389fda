"""The multivariate normal distribution, given by its covariance."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops.distributions._distribution import Shape
from fnops.distributions.multivariate._multivariate_normal import CholeskyNormal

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
