"""Maps onto the positive numbers."""

import math
from typing import Self

import jax.numpy as jnp
from jax import Array

from fnops._special.logistic import softplus
from fnops._special.logs import log_quotient
from fnops._special.quotients import safe_log
from fnops.bijectors._bijector import Formula, aligned


class Exp(Formula):
    """`exp(x)`.

    Examples:
        >>> print(fnops.bijectors.Exp().forward_log_det_jacobian(3.0))
        3.0
    """

    def _range(self) -> tuple[float, float]:
        return 0.0, jnp.inf

    def _forward(self, x: Array) -> Array:
        return jnp.exp(x)

    def _inverse(self, y: Array) -> Array:
        return safe_log(y)

    def _forward_log_det_jacobian(self, x: Array) -> Array:
        return x

    def _inverse_log_det_jacobian(self, y: Array) -> Array:
        return -safe_log(y)

    def _log_det_gap(self, x: Array, other: Self, y: Array) -> Array:
        x, y = aligned(x, y)
        return log_quotient(y, x)

    def _inverse_gap(self, x: Array, other: Self, y: Array, gap: Array) -> Array:
        x, y, gap = aligned(x, y, gap)
        return log_quotient(x, y, gap)


class Softplus(Formula):
    """`log(1 + exp(x))`.

    Examples:
        >>> print(fnops.bijectors.Softplus().inverse(200.0))
        200.0
    """

    def _range(self) -> tuple[float, float]:
        return 0.0, jnp.inf

    def _forward(self, x: Array) -> Array:
        return softplus(x)

    def _inverse(self, y: Array) -> Array:
        return y - self._inverse_log_det_jacobian(y)

    def _forward_log_det_jacobian(self, x: Array) -> Array:
        return -softplus(-x)

    def _inverse_log_det_jacobian(self, y: Array) -> Array:
        large = y > math.log(2)
        tail = jnp.log1p(-jnp.exp(-jnp.where(large, y, 1)))
        return -jnp.where(large, tail, safe_log(-jnp.expm1(-y)))

    def _log_det_gap(self, x: Array, other: Self, y: Array) -> Array:
        x, y = aligned(x, y)
        near = jnp.abs(x - y) < 1
        top, bottom = -jnp.expm1(-y), -jnp.expm1(-x)
        precise = jnp.exp(-y) * jnp.expm1(jnp.where(near, y - x, 0))
        return log_quotient(top, bottom, jnp.where(near, precise, jnp.exp(-x) - jnp.exp(-y)))

    def _inverse_gap(self, x: Array, other: Self, y: Array, gap: Array) -> Array:
        x, y, gap = aligned(x, y, gap)
        return gap - self._log_det_gap(x, other, y)
