"""Maps onto the positive numbers."""

import math
from typing import Self

import jax.numpy as jnp
from jax import Array

from fnops._core.promotion import promote
from fnops._special.logistic import softplus
from fnops._special.logs import log_quotient, safe_log
from fnops._special.series import by_precision
from fnops.bijectors._bijector import Bijector
from fnops.bijectors._elementwise import Elementwise


class Exp(Elementwise):
    """`exp(x)`.

    Examples:
        >>> print(fnops.bijectors.Exp().forward_log_det_jacobian(3.0))
        3.0
    """

    def _forward(self, x: Array) -> Array:
        return jnp.exp(x)

    def _inverse(self, y: Array) -> Array:
        return safe_log(y)

    def _forward_log_det_jacobian(self, x: Array) -> Array:
        return x

    def _inverse_log_det_jacobian(self, y: Array) -> Array:
        return -safe_log(y)

    def _forward_range(self) -> tuple[float, float]:
        return 0.0, jnp.inf

    def _log_of_forward(self) -> list[Bijector]:
        return []

    def _inverse_log_det_difference(self, x: Array, other: Self, y: Array) -> Array:
        x, y = promote(x, y)
        return log_quotient(y, x)

    def _inverse_difference(self, x: Array, other: Self, y: Array, gap: Array) -> Array:
        x, y, gap = promote(x, y, gap)
        return log_quotient(x, y, gap)


class Softplus(Elementwise):
    """`log(1 + exp(x))`.

    Examples:
        >>> print(fnops.bijectors.Softplus().inverse(200.0))
        200.0
    """

    def _forward(self, x: Array) -> Array:
        return softplus(x)

    def _inverse(self, y: Array) -> Array:
        return y - self._inverse_log_det_jacobian(y)

    def _forward_log_det_jacobian(self, x: Array) -> Array:
        return -softplus(-x)

    def _inverse_log_det_jacobian(self, y: Array) -> Array:
        # This is `-log(1 - exp(-y))`. Each spelling is precise on its own side of `log(2)`.
        large = y > math.log(2)
        tail = jnp.log1p(-jnp.exp(-jnp.where(large, y, 1)))
        return -jnp.where(large, tail, safe_log(-jnp.expm1(-y)))

    def _forward_range(self) -> tuple[float, float]:
        return 0.0, jnp.inf

    def _log_of_forward(self) -> list[Bijector]:
        return [LogSoftplus()]

    def _inverse_log_det_difference(self, x: Array, other: Self, y: Array) -> Array:
        x, y = promote(x, y)
        near = jnp.abs(x - y) < 1
        numerator, denominator = -jnp.expm1(-y), -jnp.expm1(-x)
        near_gap = jnp.exp(-y) * jnp.expm1(jnp.where(near, y - x, 0))
        gap = jnp.where(near, near_gap, jnp.exp(-x) - jnp.exp(-y))
        return log_quotient(numerator, denominator, gap)

    def _inverse_difference(self, x: Array, other: Self, y: Array, gap: Array) -> Array:
        x, y, gap = promote(x, y, gap)
        return gap - self._inverse_log_det_difference(x, other, y)


class LogSoftplus(Elementwise):
    """`log(softplus(x))`, which `Transformed` uses where `softplus(x)` would underflow.

    Far below 0 it equals `x`. Far above 0 it keeps fewer digits than `x` has.
    """

    def _forward(self, x: Array) -> Array:
        is_linear, safe_x = _split_linear_tail(x)
        return jnp.where(is_linear, x, safe_log(softplus(safe_x)))

    def _inverse(self, y: Array) -> Array:
        is_linear, safe_y = _split_linear_tail(y)
        exp_y = jnp.exp(jnp.minimum(safe_y, by_precision(y, 88, 709)))
        return jnp.where(is_linear, y, Softplus()._inverse(exp_y))

    def _forward_log_det_jacobian(self, x: Array) -> Array:
        is_linear, safe_x = _split_linear_tail(x)
        return jnp.where(is_linear, 0, -softplus(-safe_x) - safe_log(softplus(safe_x)))

    def _inverse_log_det_jacobian(self, y: Array) -> Array:
        return -self._forward_log_det_jacobian(self._inverse(y))

    def _loses_digits(self) -> bool:
        return True


def _split_linear_tail(x: Array) -> tuple[Array, Array]:
    """Where `log(softplus(x))` rounds to `x`, and `x` with 0 in those places."""
    is_linear = x < by_precision(x, -17, -37)
    return is_linear, jnp.where(is_linear, 0, x)
