"""Normalization by neighbouring channels."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import below_limit, one_axis, scalar
from fnops._core.dtypes import floating, widen
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import nan_unless
from fnops.pooling import avg_pool


def _local_response_norm(
    x: Array, size: int, channel: int, *, alpha: Array, beta: Array, k: Array
) -> Array:
    base = k + alpha * _moving_mean(x * x, size, channel)
    y = x * jnp.exp(-beta * jnp.log(base))  # x / base**beta. The CPU cannot vectorize a power.
    return nan_unless(
        base != jnp.inf, y, "local_response_norm: the squares overflow; scale `x` down"
    )


@op(static=("size", "channel_axis"))
def local_response_norm(
    x: ArrayLike,
    size: int,
    *,
    alpha: ArrayLike = 1e-4,
    beta: ArrayLike = 0.75,
    k: ArrayLike = 1.0,
    channel_axis: int = -1,
) -> Array:
    """`x / (k + alpha / size * sum(x**2))**beta`, with the sum over `size` adjacent channels.

    This is PyTorch's form: channel `c` sums from `c - size // 2` to `c + (size - 1) // 2`.
    TensorFlow's has `size = 2 * depth_radius + 1` and `k = bias`, and its `alpha` must be
    multiplied by `size`.

    Returns:
        An array like `x`, in its float dtype.

    Examples:
        >>> print(fnops.local_response_norm([3.0, 4.0], 3, alpha=3.0, beta=0.5, k=0.0).round(3))
        [0.6 0.8]
    """
    x = floating("x", x)
    channel = one_axis("channel_axis", channel_axis, x.shape)
    if not isinstance(size, int) or size < 1:
        raise ArgumentError(f"`size` is {size!r}; pass the number of channels to sum, at least 1")
    below_limit("size", size)
    wide = widen(x)
    alpha = scalar("alpha", alpha, wide.dtype)
    beta = scalar("beta", beta, wide.dtype)
    k = scalar("k", k, wide.dtype)
    if not x.shape[channel]:
        return x
    y = _local_response_norm(wide, size, channel, alpha=alpha, beta=beta, k=k)
    message = "local_response_norm: `alpha` and `k` must not be negative"
    return nan_unless((alpha >= 0) & (k >= 0), y, message).astype(x.dtype)


def _moving_mean(x: Array, size: int, axis: int) -> Array:
    """The mean of the `size` entries around each one along `axis`, with zeros beyond the ends."""
    if axis < x.ndim - 1 and any(jax.typeof(x).sharding.spec[axis + 1 :]):
        # Pooling gathers every axis of its window that an Explicit mesh axis splits.
        return jnp.moveaxis(_moving_mean(jnp.moveaxis(x, axis, -1), size, x.ndim - 1), -1, axis)
    later = x.ndim - axis - 1  # The window has size 1 along these.
    window, padding = (size, *[1] * later), [(size // 2, (size - 1) // 2), *[(0, 0)] * later]
    return avg_pool(x, window, 1, padding, count_include_pad=True, channel_axis=None)
