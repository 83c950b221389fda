"""Maps onto an interval."""

import math
from typing import Self

import jax.numpy as jnp
from jax import Array

from fnops._core.promotion import promote
from fnops._special.logistic import sigmoid, softplus
from fnops._special.logs import log_quotient, safe_log
from fnops.bijectors._affine import Affine
from fnops.bijectors._bijector import Bijector
from fnops.bijectors._elementwise import Elementwise
from fnops.bijectors._positive import Softplus


class Sigmoid(Elementwise):
    """`1 / (1 + exp(-x))`, from 0 to 1.

    Examples:
        >>> print(fnops.bijectors.Sigmoid().forward_log_det_jacobian(200.0))
        -200.0
    """

    def _forward(self, x: Array) -> Array:
        return sigmoid(x)

    def _inverse(self, y: Array) -> Array:
        return log_quotient(y, 1 - y, 2 * y - 1)

    def _forward_log_det_jacobian(self, x: Array) -> Array:
        return -softplus(x) - softplus(-x)

    def _inverse_log_det_jacobian(self, y: Array) -> Array:
        return -safe_log(y) - jnp.log1p(-y)

    def _forward_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def _log_of_forward(self) -> list[Bijector]:
        return [Affine(0, -1), Softplus(), Affine(0, -1)]  # log(sigmoid(x)) = -softplus(-x)

    def _inverse_log_det_difference(self, x: Array, other: Self, y: Array) -> Array:
        x, y = promote(x, y)
        return log_quotient(y, x) + log_quotient(1 - y, 1 - x, x - y)

    def _inverse_difference(self, x: Array, other: Self, y: Array, gap: Array) -> Array:
        x, y, gap = promote(x, y, gap)
        return log_quotient(x, y, gap) + log_quotient(1 - y, 1 - x, gap)


class Tanh(Elementwise):
    """`tanh(x)`, from -1 to 1.

    Examples:
        >>> print(f"{fnops.bijectors.Tanh().forward_log_det_jacobian(50.0):.4f}")
        -98.6137
    """

    def _forward(self, x: Array) -> Array:
        return jnp.tanh(x)

    def _inverse(self, y: Array) -> Array:
        return log_quotient(1 + y, 1 - y, 2 * y) / 2

    def _forward_log_det_jacobian(self, x: Array) -> Array:
        # This is `log(1 - tanh(x)**2)`, which needs another spelling once `tanh(x)` nears 1.
        small = jnp.abs(x) < 1
        near = jnp.log1p(-jnp.square(jnp.tanh(jnp.where(small, x, 0))))
        return jnp.where(small, near, math.log(4) - softplus(2 * x) - softplus(-2 * x))

    def _inverse_log_det_jacobian(self, y: Array) -> Array:
        return -log_quotient((1 - y) * (1 + y), jnp.ones_like(y), -y * y)

    def _forward_range(self) -> tuple[float, float]:
        return -1.0, 1.0

    def _inverse_log_det_difference(self, x: Array, other: Self, y: Array) -> Array:
        x, y = promote(x, y)
        return log_quotient((1 - y) * (1 + y), (1 - x) * (1 + x), (x - y) * (x + y))

    def _inverse_difference(self, x: Array, other: Self, y: Array, gap: Array) -> Array:
        x, y, gap = promote(x, y, gap)
        return (log_quotient(1 + x, 1 + y, gap) + log_quotient(1 - y, 1 - x, gap)) / 2
