"""`1 / sqrt(variance + eps)`, with its checks. `name` is the op that their messages name."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import scalar
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import nan_unless


def inverse_std(name: str, variance: Array, eps: ArrayLike, num_kept: Array) -> Array:
    """`1 / sqrt(variance + eps)`, for the variance of `num_kept` entries.

    The variance of no entries counts as 1, since `eps` may be 0. A variance that has overflowed
    gives NaN, where the formula would give a silent 0.
    """
    result = rsqrt_with_eps(name, jnp.where(num_kept > 0, variance, 1), eps)
    return nan_unless(variance != jnp.inf, result, overflow_message(name, variance))


def rsqrt_with_eps(name: str, variance: Array, eps: ArrayLike) -> Array:
    """`1 / sqrt(variance + eps)`, or NaN if `eps` is negative."""
    eps = scalar("eps", eps, variance.dtype)
    return nan_unless(eps >= 0, _rsqrt(variance + eps), f"{name}: `eps` must not be negative")


def overflow_message(name: str, variance: Array) -> str:
    return f"{name}: the variance overflows {variance.dtype}; scale the input down"


@custom_jvp
def _rsqrt(x: Array) -> Array:
    return lax.rsqrt(x)


# This rule multiplies by one factor at a time. JAX's own forms `x**-1.5`, which leaves the range of
# float32 long before `x` does.
_rsqrt.defjvps(lambda dx, y, _: dx * y * y * (-0.5 * y))
