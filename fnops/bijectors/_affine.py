"""The affine map."""

from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter
from fnops._core.errors import error_context
from fnops._core.promotion import promote
from fnops._core.shapes import broadcast_shape, pad_rank
from fnops._core.values import is_above_zero, nan_unless
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.exact import double_difference, no_reassociate
from fnops._special.logs import log_quotient, safe_log
from fnops.bijectors._elementwise import Elementwise


class Affine(Elementwise):
    """`shift + scale * x`. `scale` may be negative, but not 0.

    Examples:
        >>> print(fnops.bijectors.Affine(1.0, 2.0).inverse([3.0, 5.0]))
        [1. 2.]
    """

    shift: Array
    scale: Array

    def __init__(self, shift: ArrayLike, scale: ArrayLike) -> None:
        with error_context("Affine"):
            self._set(shift=parameter("shift", shift), scale=parameter("scale", scale))
            rank = len(broadcast_shape(shift=self.shift.shape, scale=self.scale.shape))
        self._set(**pad_rank(vars(self), rank))

    def _forward(self, x: Array) -> Array:
        return self._nan_if_singular(self.shift + self.scale * x)

    def _inverse(self, y: Array) -> Array:
        return self._nan_if_singular(no_reassociate(y - self.shift) * safe_reciprocal(self.scale))

    def _forward_log_det_jacobian(self, x: Array) -> Array:
        return self._nan_if_singular(safe_log(jnp.abs(self.scale)) + jnp.zeros_like(x + self.shift))

    def _inverse_log_det_jacobian(self, y: Array) -> Array:
        return -self._forward_log_det_jacobian(y)

    def _forward_increases(self) -> Array:
        return self.scale > 0

    def _inverse_log_det_difference(self, x: Array, other: Self, y: Array) -> Array:
        p, x, q, y = promote(self, x, other, y)
        log_det = log_quotient(jnp.abs(q.scale), jnp.abs(p.scale))
        return p._nan_if_singular(
            q._nan_if_singular(log_det + jnp.zeros_like(x + p.shift + y + q.shift))
        )

    def _inverse_difference(self, x: Array, other: Self, y: Array, gap: Array) -> Array:
        p, x, q, y, gap = promote(self, x, other, y, gap)
        # This is `(x - p.shift) - (y - q.shift)`, with the digits that only `gap` still has.
        centred_gap = double_difference(x, p.shift, y, q.shift) + (gap - no_reassociate(x - y))
        return (centred_gap + q._inverse(y) * (q.scale - p.scale)) / p.scale

    def _nan_if_singular(self, value: Array) -> Array:
        message = "Affine: `scale` must not be 0 or subnormal"
        return nan_unless(is_above_zero(jnp.abs(self.scale)), value, message)
