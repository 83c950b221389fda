"""The multivariate normal distribution whose covariance is a diagonal plus a few columns."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import is_positive, masked
from fnops._special.logs import log_quotient
from fnops.distributions._distribution import Shape
from fnops.distributions._noise import normal
from fnops.distributions.continuous._normal import LOG_SQRT_2PI
from fnops.distributions.multivariate._low_rank import LowRank
from fnops.distributions.multivariate._multivariate_normal import VectorNormal


class MultivariateNormalLowRank(VectorNormal):
    """The normal distribution whose covariance is `cov_factor @ cov_factor.T + diag(cov_diag)`.

    `cov_factor` has shape `(..., d, r)`. `loc` and `cov_diag` have shape `(..., d)`, or are
    scalars. Every method costs `O(d r**2)` at most, and so does `kl_divergence` unless the other
    side has a dense covariance.

    Examples:
        >>> d = fnops.distributions.MultivariateNormalLowRank(0.0, [[1.0], [2.0]], 0.5)
        >>> print(d.variance())
        [1.5 4.5]
    """

    cov_factor: Array
    cov_diag: Array

    _requirements = "`loc` and `cov_factor` must be finite, and `cov_diag` finite and above 0"
    _parameter_ndims: ClassVar = {"loc": 1, "cov_factor": 2, "cov_diag": 1}
    _pads_scalars = True

    def __init__(self, loc: ArrayLike, cov_factor: ArrayLike, cov_diag: ArrayLike) -> None:
        self._set_parameters(loc=loc, cov_factor=cov_factor, cov_diag=cov_diag)

    def log_prob(self, x: ArrayLike) -> Array:
        return multivariate_normal_low_rank_log_prob(x, self.loc, self.cov_factor, self.cov_diag)

    def _log_prob(self, x: Array) -> Array:
        covariance = self._as_low_rank().decompose()
        outside = jnp.abs((x - self.loc) / covariance.scale).sum(-1) == jnp.inf
        squares = covariance.squared_distance(masked(~outside[..., None], x), self.loc)
        constant = covariance.half_log_det() + self.event_shape[0] * LOG_SQRT_2PI
        return jnp.where(outside, -jnp.inf, -squares / 2 - constant)

    @property
    def event_shape(self) -> Shape:
        return self.cov_factor.shape[-2:-1]

    def _check_event_axes(self) -> None:
        shape, fitting = self.cov_factor.shape, ((), (1,), self.event_shape)
        vectors_fit = self.loc.shape[-1:] in fitting and self.cov_diag.shape[-1:] in fitting
        if len(shape) < 2 or 0 in shape[-2:] or not vectors_fit:
            raise ArgumentError(
                f"`loc` has shape {self.loc.shape}, `cov_factor` {shape} and `cov_diag` "
                f"{self.cov_diag.shape}; pass (..., d), (..., d, r) and (..., d), with d and r "
                "at least 1"
            )

    def _valid(self) -> Array:
        vectors = jnp.isfinite(self.loc).all(-1) & is_positive(self.cov_diag).all(-1)
        return vectors & jnp.isfinite(self.cov_factor).all((-2, -1))

    def _sample(self, key: Array, shape: Shape) -> Array:
        shared_key, own_key = jax.random.split(key)
        z = normal(shared_key, shape + self.cov_factor.shape[-1:], self._dtype)
        shared = jnp.einsum("...dr,...r->...d", self.cov_factor, z, precision="highest")
        own = jnp.sqrt(self.cov_diag) * normal(own_key, shape + self.event_shape, self._dtype)
        return self.loc + (shared + own)

    def _variance(self) -> Array:
        return jnp.square(self.cov_factor).sum(-1) + self.cov_diag

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array] | None:
        if self.cov_factor.shape[-2:] != other.cov_factor.shape[-2:]:
            return None
        # With `a` and `b` for each side's `inverse(covariance) @ offset`, the squared distances
        # differ by `offset_difference @ (a + b) - a @ covariance_difference @ b`.
        p, q = self._as_low_rank().decompose(), other._as_low_rank().decompose()
        (a, p_z), (b, q_z) = p.least_squares(x, self.loc), q.least_squares(y, other.loc)
        a, b = a / p.scale, b / q.scale
        d_factor, d_diag = self.cov_factor - other.cov_factor, self.cov_diag - other.cov_diag
        products = a[..., None] * q_z[..., None, :] + b[..., None] * p_z[..., None, :]
        logs = log_quotient(self.cov_diag, other.cov_diag, d_diag) + jnp.zeros_like(p.scale)
        # `a` and `b` are precise in units of the diagonal, so the change must be small in those.
        moves = jnp.abs(x - y) + jnp.abs(self.loc - other.loc) + jnp.abs(d_factor).sum(-1)
        is_close = (jnp.square(moves / q.scale) + jnp.square(logs)).mean(-1) < 1
        return [
            jnp.where(is_close, 0, jnp.inf).astype(x.dtype),
            -((x - y) * (a + b)).sum(-1) / 2,
            ((self.loc - other.loc) * (a + b)).sum(-1) / 2,
            (d_factor * products).sum((-2, -1)) / 2,
            (a * d_diag * b).sum(-1) / 2,
            -logs.sum(-1) / 2,
            -q.log_gain_change(d_factor / p.scale[..., None], jnp.expm1(-logs / 2)),
        ]

    def _as_low_rank(self) -> LowRank:
        shape = self.cov_diag.shape[:-1] + self.event_shape
        return LowRank(self.cov_factor, jnp.broadcast_to(jnp.sqrt(self.cov_diag), shape))

    def _half_log_det(self) -> Array:
        return self._as_low_rank().decompose().half_log_det()

    def _root(self) -> Array:
        factor, scale = self._as_low_rank()
        parts = factor, jnp.vectorize(jnp.diag, signature="(d)->(d,d)")(scale)
        shape = jnp.broadcast_shapes(factor.shape[:-1], scale.shape)
        return jnp.concatenate([jnp.broadcast_to(m, shape + m.shape[-1:]) for m in parts], -1)

    def _squared_norms(self, rows: Array) -> Array:
        return self._as_low_rank().decompose().squared_norms(rows)


@op()
def multivariate_normal_low_rank_log_prob(
    x: ArrayLike, loc: ArrayLike, cov_factor: ArrayLike, cov_diag: ArrayLike
) -> Array:
    """`multivariate_normal_log_prob(x, loc, cov_factor @ cov_factor.T + diag(cov_diag))`.

    It never forms that matrix. In float32 it keeps its digits while `cov_factor` is up to about 1e6
    times `sqrt(cov_diag)`.

    Examples:
        >>> from fnops.distributions import multivariate_normal_low_rank_log_prob as log_prob
        >>> print(f"{log_prob([1.0, 1.0], 0.0, [[1.0], [1.0]], 1e-10):.4f}")
        8.8285
    """
    return MultivariateNormalLowRank._eval_log_prob(
        x, loc=loc, cov_factor=cov_factor, cov_diag=cov_diag
    )
