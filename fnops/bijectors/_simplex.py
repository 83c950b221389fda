"""The stick-breaking map onto the simplex."""

from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.dtypes import widen
from fnops._core.errors import ArgumentError
from fnops._core.promotion import promote
from fnops._core.values import sum_tolerance
from fnops._special.logistic import softplus
from fnops._special.logs import log_quotient, safe_log
from fnops.bijectors._bijector import Shape
from fnops.bijectors._events import OntoSet, checked_vector_shape


class Simplex(OntoSet):
    """From `K - 1` reals to `K` positive shares that sum to 1. Zeros give equal shares.

    Share `k` takes the fraction `sigmoid(x[k] - log(K - 1 - k))` of what earlier ones have left.
    The log-det is that of the first `K - 1` shares, over which a Dirichlet has its density.

    Examples:
        >>> print(fnops.bijectors.Simplex().forward(jnp.zeros(3)).round(4))
        [0.25 0.25 0.25 0.25]
    """

    _requirements: ClassVar = "hold shares that are not negative and sum to 1"

    def _forward(self, x: Array) -> Array:
        return jnp.exp(self._log_forward(x))

    def _log_forward(self, x: Array) -> Array:
        """The logarithms of the shares, which do not underflow."""
        logits, zero = split_logits(x), jnp.zeros_like(x, shape=(*x.shape[:-1], 1))
        log_left = jnp.concatenate([zero, -jnp.cumsum(softplus(logits), -1)], -1)
        return log_left + jnp.concatenate([-softplus(-logits), zero], -1)

    def _inverse(self, y: Array) -> Array:
        later = lax.cumsum(y[..., 1:], y.ndim - 1, reverse=True)
        return log_quotient(y[..., :-1] * _later_count(later), later)

    def _forward_log_det_jacobian(self, x: Array) -> Array:
        # This is the sum of all `K` log-shares.
        logits = split_logits(x)
        return -(softplus(-logits) + _later_count(x) * softplus(logits)).sum(-1)

    def _inverse_log_det_jacobian(self, y: Array) -> Array:
        return -safe_log(y / y.sum(-1, keepdims=True)).sum(-1)

    def _inverse_log_det_difference(self, x: Array, other: Self, y: Array) -> Array:
        # Each side is read as `y / sum(y)`.
        difference = super()._inverse_log_det_difference(x, other, y)
        x, y = promote(x, y)
        return difference + x.shape[-1] * jnp.log1p((x - y).sum(-1) / y.sum(-1))

    def _forward_off_edge(self, x: Array) -> Array:
        return jnp.maximum(self._forward(x), jnp.finfo(x.dtype).tiny)

    def _margins(self, y: Array) -> Array:
        return y

    def _is_off(self, y: Array) -> Array:
        return jnp.abs(widen(y).sum(-1) - 1) > sum_tolerance(y)

    def _forward_shape(self, shape: Shape) -> Shape:
        *batch, size = checked_vector_shape("x", shape)
        return *batch, size + 1

    def _inverse_shape(self, shape: Shape) -> Shape:
        *batch, size = checked_vector_shape("y", shape)
        if size == 0:
            raise ArgumentError(f"`y` has shape {shape}; pass at least one share")
        return *batch, size - 1


def _later_count(x: Array) -> np.ndarray:
    """How many shares follow each of the first `K - 1`, in the rank and dtype of `x`."""
    return np.arange(x.shape[-1], 0, -1, dtype=x.dtype)[(None,) * (x.ndim - 1)]


def split_logits(x: Array) -> Array:
    """The logit of the fraction that each of the first `K - 1` shares takes."""
    return x - np.log(_later_count(x))
