"""Maps onto increasing vectors."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.values import masked
from fnops._special.logs import safe_log
from fnops.bijectors._events import OntoSet


class Ordered(OntoSet):
    """From real vectors to increasing ones: `y[0] = x[0]`, and `y[k] = y[k - 1] + exp(x[k])`.

    Examples:
        >>> print(fnops.bijectors.Ordered().forward([-3.0, 0.0, 0.0]))
        [-3. -2. -1.]
    """

    _requirements: ClassVar = "increase along its last axis"

    def _forward(self, x: Array) -> Array:
        return jnp.cumsum(jnp.concatenate([x[..., :1], jnp.exp(x[..., 1:])], -1), -1)

    def _inverse(self, y: Array) -> Array:
        return jnp.concatenate([y[..., :1], safe_log(self._margins(y))], -1)

    def _forward_log_det_jacobian(self, x: Array) -> Array:
        return x[..., 1:].sum(-1)

    def _forward_off_edge(self, x: Array) -> Array:
        steps = _finite_steps(x[..., 1:])
        return _break_ties(jnp.cumsum(jnp.concatenate([x[..., :1], steps], -1), -1))

    def _margins(self, y: Array) -> Array:
        return y[..., 1:] - y[..., :-1]


class PositiveOrdered(OntoSet):
    """From real vectors to increasing positive ones: `cumsum(exp(x))`."""

    _requirements: ClassVar = "be positive, and increase along its last axis"

    def _forward(self, x: Array) -> Array:
        return jnp.cumsum(jnp.exp(x), -1)

    def _inverse(self, y: Array) -> Array:
        return safe_log(self._margins(y))

    def _forward_log_det_jacobian(self, x: Array) -> Array:
        return x.sum(-1)

    def _forward_off_edge(self, x: Array) -> Array:
        return _break_ties(jnp.cumsum(_finite_steps(x), -1))

    def _margins(self, y: Array) -> Array:
        return jnp.concatenate([y[..., :1], y[..., 1:] - y[..., :-1]], -1)


def _finite_steps(x: Array) -> Array:
    """`exp(x)`, kept above 0 and small enough for a finite sum."""
    info = jnp.finfo(x.dtype)
    low, high = math.log(info.tiny) + 1, math.log(info.max) - math.log(2 * x.shape[-1] + 2)
    return jnp.exp(jnp.where(x < low, low, jnp.where(x > high, high, x)))


def _break_ties(y: Array) -> Array:
    """Widens the steps that the sum has rounded away to a few ulps. The gradient stays."""
    fixed, info = lax.stop_gradient(y), jnp.finfo(y.dtype)
    step, least = fixed[..., 1:] - fixed[..., :-1], 4 * (info.eps * abs(fixed[..., 1:]) + info.tiny)
    shortfall = jnp.concatenate(
        [jnp.zeros_like(y[..., :1]), masked(step < least, least - step)], -1
    )
    return y + jnp.cumsum(shortfall, -1)
