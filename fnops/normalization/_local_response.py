"""Normalization by neighbouring channels."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import below_limit, one_axis, scalar
from fnops._core.dtypes import floating, widen
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import nan_unless
from fnops._sharding.explicit import replicate_axes
from fnops.pooling._clipping import clipped
from fnops.pooling._dispatch import window_sum
from fnops.pooling._window import Slide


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
    wide, channels = widen(x), x.shape[channel]
    alpha, beta, k = (
        scalar(name, value, wide.dtype)
        for name, value in (("alpha", alpha), ("beta", beta), ("k", k))
    )
    if not channels:
        return x
    slide = Slide(channel, channels, size, 1, 1, size // 2, (size - 1) // 2, outputs=channels)
    part = clipped((slide,))
    sums = part.spread(window_sum(replicate_axes(wide * wide, channel), part.window))
    base = k + alpha / size * sums
    message = "local_response_norm: `alpha` and `k` must not be negative"
    y = wide * jnp.exp(-beta * jnp.log(base))  # The CPU vectorizes this, but not a power.
    y = nan_unless(base != jnp.inf, y, "local_response_norm: the squares overflow; scale `x` down")
    return nan_unless((alpha >= 0) & (k >= 0), y, message).astype(x.dtype)
