"""The multivariate normal distribution with a diagonal covariance."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.shapes import broadcast_shape
from fnops.distributions._distribution import Shape
from fnops.distributions._events import sum_over_event
from fnops.distributions.continuous._normal import Normal
from fnops.distributions.multivariate._low_rank import LowRank
from fnops.distributions.multivariate._multivariate_normal import CholeskyNormal


class MultivariateNormalDiag(CholeskyNormal):
    """Independent normal entries along the last axis. One of the parameters may be a scalar.

    Examples:
        >>> print(fnops.distributions.MultivariateNormalDiag([0.0, 1.0], 2.0).variance())
        [4. 4.]
    """

    scale_diag: Array

    _requirements = "`loc` must be finite, and `scale_diag` above 0"
    _parameter_ndims: ClassVar = {"loc": 1, "scale_diag": 1}

    def __init__(self, loc: ArrayLike, scale_diag: ArrayLike) -> None:
        self._set_parameters(loc=loc, scale_diag=scale_diag)

    def log_prob(self, x: ArrayLike) -> Array:
        return multivariate_normal_diag_log_prob(x, self.loc, self.scale_diag)

    def _log_prob(self, x: Array) -> Array:
        return sum_over_event(self._marginals()._log_prob(x), 1)

    @property
    def event_shape(self) -> Shape:
        return broadcast_shape(loc=self.loc.shape, scale_diag=self.scale_diag.shape)[-1:]

    def _check_event_axes(self) -> None:
        if not self.event_shape:
            raise ArgumentError(
                "`loc` and `scale_diag` are scalars; give one a last axis, or use Normal"
            )

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self._marginals()._sample(key, shape + self.event_shape)

    def _variance(self) -> Array:
        return self._marginals()._variance()

    def _diagonal(self) -> Array:
        ones = (1,) * (max(self.loc.ndim, self.scale_diag.ndim) - 1)
        return self.scale_diag + jnp.zeros(ones + self.event_shape, self._dtype)

    def _cholesky(self) -> Array:
        return jnp.vectorize(jnp.diag, signature="(d)->(d,d)")(self._diagonal())

    def _as_low_rank(self) -> LowRank:
        return LowRank(jnp.zeros_like(self._diagonal())[..., None], self._diagonal())

    def _squared_norms(self, rows: Array) -> Array:
        return jnp.square(rows / self._diagonal()[..., None, :]).sum(-1)

    def _marginals(self) -> Normal:
        return Normal(self.loc, self.scale_diag)


@op()
def multivariate_normal_diag_log_prob(x: ArrayLike, loc: ArrayLike, scale_diag: ArrayLike) -> Array:
    """The sum over the last axis of the log-densities of `Normal(loc, scale_diag)`.

    Examples:
        >>> value = fnops.distributions.multivariate_normal_diag_log_prob([1, 0], 0, [1, 1])
        >>> print(f"{value:.4f}")
        -2.3379
    """
    return MultivariateNormalDiag._eval_log_prob(x, loc=loc, scale_diag=scale_diag)
