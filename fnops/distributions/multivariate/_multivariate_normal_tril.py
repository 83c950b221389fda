"""The multivariate normal distribution, given by its covariance's Cholesky factor."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops.distributions._distribution import Shape
from fnops.distributions.multivariate._multivariate_normal import CholeskyNormal


class MultivariateNormalTriL(CholeskyNormal):
    """The normal distribution over vectors whose covariance is `scale_tril @ scale_tril.T`.

    Examples:
        >>> print(fnops.distributions.MultivariateNormalTriL(0.0, [[1.0, 0], [2, 3]]).variance())
        [ 1. 13.]
    """

    scale_tril: Array

    _requirements = "`loc` must be finite, and the diagonal of `scale_tril` above 0"
    _parameter_ndims: ClassVar = {"loc": 1, "scale_tril": 2}

    def __init__(self, loc: ArrayLike, scale_tril: ArrayLike) -> None:
        self._set_parameters(loc=loc, scale_tril=scale_tril)

    def log_prob(self, x: ArrayLike) -> Array:
        return multivariate_normal_tril_log_prob(x, self.loc, self.scale_tril)

    @property
    def event_shape(self) -> Shape:
        return self.scale_tril.shape[-1:]

    def _check_event_axes(self) -> None:
        self._check_square("scale_tril")

    def _variance(self) -> Array:
        return jnp.square(self._cholesky()).sum(-1)

    def _diagonal(self) -> Array:
        return jnp.diagonal(self.scale_tril, 0, -2, -1)

    def _cholesky(self) -> Array:
        return jnp.tril(self.scale_tril)


@op()
def multivariate_normal_tril_log_prob(x: ArrayLike, loc: ArrayLike, scale_tril: ArrayLike) -> Array:
    """`-|z|**2 / 2 - sum(log(diag(L) * sqrt(2 pi)))`, where `L @ z = x - loc`.

    `L` is the lower triangle of `scale_tril`, of shape `(..., d, d)`; what is above it is ignored.

    Examples:
        >>> value = fnops.distributions.multivariate_normal_tril_log_prob([1, 0], 0, jnp.eye(2))
        >>> print(f"{value:.4f}")
        -2.3379
    """
    return MultivariateNormalTriL._eval_log_prob(x, loc=loc, scale_tril=scale_tril)
