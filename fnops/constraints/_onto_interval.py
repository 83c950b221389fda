"""The map from the reals onto an interval, whose bounds may prove infinite at run time."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter
from fnops._core.promotion import promote
from fnops._core.values import masked, nan_unless
from fnops._special.logistic import sigmoid, softplus
from fnops._special.logs import safe_log
from fnops.bijectors import Bijector


class OntoInterval(Bijector):
    """The inverse is `log(y - low) - log(high - y)`, without the term of an infinite bound."""

    low: Array
    high: Array

    def forward(self, x: ArrayLike) -> Array:
        return _forward(self, parameter("x", x))

    def inverse(self, y: ArrayLike) -> Array:
        return _inverse(self, parameter("y", y))

    def forward_log_det_jacobian(self, x: ArrayLike) -> Array:
        return _forward_log_det(self, parameter("x", x))

    def _forward_increases(self) -> bool:
        return True

    def _finite_bounds(self) -> tuple[Array, Array, Array, Array]:
        """Whether each bound is finite, and then the bounds, with 0 for an infinite one."""
        has_low, has_high = self.low != -jnp.inf, self.high != jnp.inf
        return has_low, has_high, masked(has_low, self.low), masked(has_high, self.high)

    def _nan_if_empty(self, value: Array) -> Array:
        return nan_unless(self.low < self.high, value, "interval: `low` must be below `high`")


@jax.jit
def _forward(b: OntoInterval, x: Array) -> Array:
    b, x = promote(b, x)
    has_low, has_high, low, high = b._finite_bounds()
    # Measuring from the nearer bound keeps the digits of a small distance.
    from_low = has_low & (~has_high | (x < 0))
    towards = jnp.where(from_low, x, -x)
    one_sided = jnp.exp(masked(has_low != has_high, towards))
    distance = jnp.where(has_low & has_high, (high - low) * sigmoid(towards), one_sided)
    y = jnp.where(from_low, low + distance, high - distance)
    return b._nan_if_empty(jnp.where(has_low | has_high, y, x))


@jax.jit
def _inverse(b: OntoInterval, y: Array) -> Array:
    b, y = promote(b, y)
    has_low, has_high, low, high = b._finite_bounds()
    y = nan_unless((y >= b.low) & (y <= b.high), y, "interval: `y` must be from `low` to `high`")
    x = safe_log(jnp.where(has_low, y - low, 1)) - safe_log(jnp.where(has_high, high - y, 1))
    return b._nan_if_empty(jnp.where(has_low | has_high, x, y))


@jax.jit
def _forward_log_det(b: OntoInterval, x: Array) -> Array:
    b, x = promote(b, x)
    has_low, has_high, low, high = b._finite_bounds()
    has_both = has_low & has_high
    two_sided = safe_log(jnp.where(has_both, high - low, 1)) - softplus(x) - softplus(-x)
    one_sided = jnp.where(has_low, x, masked(has_high, -x))
    return b._nan_if_empty(jnp.where(has_both, two_sided, one_sided))
