"""The multivariate normal distribution with a full covariance."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import masked
from fnops._special.logs import safe_log
from fnops.distributions._distribution import Shape
from fnops.distributions._noise import normal
from fnops.distributions.continuous._normal import LOG_SQRT_2PI
from fnops.distributions.multivariate._multivariate_normal import MultivariateNormal, whiten


class MultivariateNormalTriL(MultivariateNormal):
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

    def _log_prob(self, x: Array) -> Array:
        outside = jnp.abs(x).sum(-1) == jnp.inf  # A sum is faster than `any`.
        z = whiten(self._cholesky(), masked(~jnp.isinf(x), x) - self.loc)
        constant = (safe_log(self._diagonal()) + LOG_SQRT_2PI).sum(-1)
        return jnp.where(outside, -jnp.inf, (-0.5 * z * z).sum(-1) - constant)

    @property
    def event_shape(self) -> Shape:
        return self.scale_tril.shape[-1:]

    def _check_event_axes(self) -> None:
        shape = self.scale_tril.shape
        is_square = len(shape) >= 2 and shape[-2] == shape[-1]
        if not is_square or self.loc.shape[-1:] not in ((), (1,), shape[-1:]):
            raise ArgumentError(
                f"`loc` has shape {self.loc.shape} and `scale_tril` {shape}; "
                "pass (..., d) and (..., d, d)"
            )

    def _sample(self, key: Array, shape: Shape) -> Array:
        z = normal(key, shape + self.event_shape, self._dtype)
        return self.loc + jnp.einsum("...ij,...j->...i", self._cholesky(), z, precision="highest")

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
