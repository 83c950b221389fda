"""The map from the reals onto an interval, whose bounds may prove infinite at run time."""

import jax.numpy as jnp
from jax import Array

from fnops._core.values import masked, nan_unless
from fnops._special.logistic import sigmoid, softplus
from fnops._special.logs import log_quotient, safe_log
from fnops.bijectors._bijector import Range
from fnops.bijectors._elementwise import Elementwise


class OntoInterval(Elementwise):
    """The inverse is `log(y - low) - log(high - y)`, without the term of an infinite bound."""

    low: Array
    high: Array

    def _forward(self, x: Array) -> Array:
        has_low, has_high, low, high = self._finite_bounds()
        # Measuring from the nearer bound keeps the digits of a small distance.
        from_low = has_low & (~has_high | (x < 0))
        towards = jnp.where(from_low, x, -x)
        one_sided = jnp.exp(masked(has_low != has_high, towards))
        distance = jnp.where(has_low & has_high, (high - low) * sigmoid(towards), one_sided)
        y = jnp.where(from_low, low + distance, high - distance)
        return self._nan_if_empty(jnp.where(has_low | has_high, y, x))

    def _inverse(self, y: Array) -> Array:
        has_low, has_high, _, _ = self._finite_bounds()
        x = log_quotient(*self._distances(y))
        return self._nan_if_empty(jnp.where(has_low | has_high, x, y))

    def _forward_log_det_jacobian(self, x: Array) -> Array:
        has_low, has_high, _, _ = self._finite_bounds()
        two_sided = self._log_width() - softplus(x) - softplus(-x)
        one_sided = jnp.where(has_low, x, masked(has_high, -x))
        return self._nan_if_empty(jnp.where(has_low & has_high, two_sided, one_sided))

    def _inverse_log_det_jacobian(self, y: Array) -> Array:
        above_low, below_high = self._distances(y)
        return self._nan_if_empty(self._log_width() - safe_log(above_low) - safe_log(below_high))

    def _forward_range(self) -> Range:
        return self.low, self.high

    def _finite_bounds(self) -> tuple[Array, Array, Array, Array]:
        """Whether each bound is finite, and then the bounds, with 0 for an infinite one."""
        has_low, has_high = self.low != -jnp.inf, self.high != jnp.inf
        return has_low, has_high, masked(has_low, self.low), masked(has_high, self.high)

    def _distances(self, y: Array) -> tuple[Array, Array]:
        """How far `y` is from each bound, and 1 for an infinite one."""
        has_low, has_high, low, high = self._finite_bounds()
        message = "interval: `y` must be from `low` to `high`"
        y = nan_unless((y >= self.low) & (y <= self.high), y, message)
        return jnp.where(has_low, y - low, 1), jnp.where(has_high, high - y, 1)

    def _log_width(self) -> Array:
        """`log(high - low)`, and 0 if either is infinite."""
        has_low, has_high, low, high = self._finite_bounds()
        return safe_log(jnp.where(has_low & has_high, high - low, 1))

    def _nan_if_empty(self, value: Array) -> Array:
        return nan_unless(self.low < self.high, value, "interval: `low` must be below `high`")
