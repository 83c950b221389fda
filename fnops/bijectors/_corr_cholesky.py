"""The map onto Cholesky factors of correlation matrices (Lewandowski, Kurowicka and Joe, 2009)."""

import math
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.dtypes import widen
from fnops._core.errors import ArgumentError
from fnops._core.values import sum_tolerance
from fnops._special.hyperbolic import log_cosh, tanh
from fnops.bijectors._bijector import Bijector, Shape
from fnops.bijectors._events import OntoSet, checked_vector_shape


class CorrCholesky(OntoSet):
    """From `d (d - 1) / 2` reals to the Cholesky factor of a `d` by `d` correlation matrix.

    `x` fills the places below the diagonal, row by row. Each place takes the fraction `tanh(x)` of
    the length that its row has left, and the diagonal takes the rest. The log-det is that of the
    entries below the diagonal, over which `LKJCholesky` has its density.

    Examples:
        >>> factor = fnops.bijectors.CorrCholesky().forward([jnp.arctanh(0.6)])
        >>> print(jnp.array_str(factor, precision=4))
        [[1.  0. ]
         [0.6 0.8]]
    """

    _requirements: ClassVar = "be lower triangular, with a positive diagonal and rows of length 1"

    def _forward(self, x: Array) -> Array:
        log_left = -jnp.cumsum(_fill_lower(log_cosh(x), shift=1), -1)
        return _fill_lower(tanh(x), diagonal=1) * jnp.exp(log_left)

    def _inverse(self, y: Array) -> Array:
        # An entry over the length to its right is `sinh(x)`, which does not round to 1 as `tanh(x)`
        # does. The factor cancels, and keeps the squares of a small diagonal from underflowing.
        diagonal = jnp.maximum(lax.stop_gradient(self._margins(y)), jnp.finfo(y.dtype).tiny)
        y = y * lax.rsqrt(diagonal)[..., None]
        squares = lax.cumsum(y * y, y.ndim - 1, reverse=True)
        rows, columns = np.tril_indices(y.shape[-1], -1)
        return jnp.arcsinh(y[..., rows, columns] / jnp.sqrt(squares[..., rows, columns + 1]))

    def _forward_log_det_jacobian(self, x: Array) -> Array:
        rows, columns = np.tril_indices(_dimension(x.shape), -1)
        powers = (rows - columns + 1).astype(x.dtype)[(None,) * (x.ndim - 1)]
        return -(powers * log_cosh(x)).sum(-1)

    # The log-det is not that of the margins, so a difference of two is the plain one.
    _inverse_log_det_difference = Bijector._inverse_log_det_difference

    def _forward_off_edge(self, x: Array) -> Array:
        y = self._forward(x)
        on_diagonal = np.eye(y.shape[-1], dtype=bool)[(None,) * (x.ndim - 1)]
        return jnp.where(on_diagonal, jnp.maximum(y, jnp.finfo(y.dtype).tiny), y)

    def _margins(self, y: Array) -> Array:
        return jnp.diagonal(y, 0, -2, -1)

    def _is_off(self, y: Array) -> Array:
        wrong_length = jnp.abs(jnp.square(widen(y)).sum(-1) - 1) > sum_tolerance(y)
        return (wrong_length | (jnp.abs(jnp.triu(y, 1)) > 0).any(-1)).any(-1)

    def _output_ndims(self) -> int:
        return 2

    def _forward_shape(self, shape: Shape) -> Shape:
        d = _dimension(checked_vector_shape("x", shape))
        return *shape[:-1], d, d

    def _inverse_shape(self, shape: Shape) -> Shape:
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise ArgumentError(f"`y` has shape {shape}; pass a square matrix, or a batch of them")
        return *shape[:-2], shape[-1] * (shape[-1] - 1) // 2


def _dimension(shape: Shape) -> int:
    """The `d` for which the last axis has `d (d - 1) / 2` entries."""
    d = (1 + math.isqrt(1 + 8 * shape[-1])) // 2
    if (size := d * (d - 1) // 2) != shape[-1]:
        raise ArgumentError(
            f"`x` has shape {shape}; for a d by d factor give its last axis d (d - 1) / 2 entries, "
            f"such as {size} or {size + d}"
        )
    return d


def _fill_lower(x: Array, *, shift: int = 0, diagonal: float = 0) -> Array:
    """Matrices with `x` below the diagonal, or `shift` places further right, and 0 above it."""
    size, d = x.shape[-1], _dimension(x.shape)
    rows, columns = np.tril_indices(d, -1)
    source = size + np.eye(d, dtype=np.int32)
    source[rows, columns + shift] = np.arange(size)
    constants = jnp.broadcast_to(jnp.array([0, diagonal], x.dtype), (*x.shape[:-1], 2))
    return jnp.concatenate([x, constants], -1).at[..., source].get(mode="promise_in_bounds")
