"""Normalization over the positions of each example, per channel or group of channels."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import mask_for, one_axis
from fnops._core.dtypes import floating
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._sharding.explicit import replicate_axes
from fnops._sharding.reshapes import split_axes
from fnops._special.moments.statistics import statistics
from fnops.normalization._standardize import along, standardize


@op(static=("num_groups", "channel_axis", "batch_ndims"))
def group_norm(
    x: ArrayLike,
    num_groups: int,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: ArrayLike = 1e-5,
    channel_axis: int = -1,
    batch_ndims: int = 1,
    where: ArrayLike | None = None,
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * scale + bias`, per example and group of channels.

    From Wu and He, "Group Normalization" (2018).

    Args:
        x: The activations.
        num_groups: How many runs of adjacent channels share their moments.
        scale: Of shape `(channels,)`, or None for 1.
        bias: Of shape `(channels,)`, or None for 0.
        eps: Added to the variance.
        channel_axis: The axis that holds the channels: 1 for NCHW.
        batch_ndims: How many leading axes count examples: 0 for one example, as under `vmap`.
        where: A boolean mask that broadcasts to `x`. Masked entries are left out, and come back 0.

    Returns:
        An array like `x`, in its float dtype.

    Examples:
        >>> print(fnops.group_norm([[1.0, 3.0, 10.0, 14.0]], 2, eps=0.0))
        [[-1.  1. -1.  1.]]
    """
    x = floating("x", x)
    channel, axes = _axes(x, channel_axis, batch_ndims)
    channels = x.shape[channel]
    if not isinstance(num_groups, int) or num_groups < 1 or channels % num_groups:
        divisors = [n for n in range(1, channels + 1) if channels % n == 0]
        raise ArgumentError(
            f"`num_groups` {num_groups!r} does not divide the {channels} channels along axis "
            f"{channel}; pass one of {divisors}, or check `channel_axis`"
        )

    def merge(sums: Array) -> Array:
        # Summing per channel first spares the large array a reshape and a short inner loop.
        shape = [channels if axis == channel else 1 for axis in range(x.ndim)]
        sums = replicate_axes(sums * jnp.ones(shape, sums.dtype), channel)
        parts = [(n,) for n in sums.shape]
        groups = split_axes(
            sums, [*parts[:channel], (num_groups, channels // num_groups), *parts[channel + 1 :]]
        )
        totals = jnp.sum(groups, channel + 1, keepdims=True) * jnp.ones_like(groups)
        return totals.reshape(sums.shape)

    where = mask_for(x, where)
    scale, bias = along("scale", scale, x, (channel,)), along("bias", bias, x, (channel,))
    found = statistics(x, axes, where, None, merge=merge)
    return standardize("group_norm", x, found, scale, bias, eps, where)


@op(static=("channel_axis", "batch_ndims"))
def instance_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: ArrayLike = 1e-5,
    channel_axis: int = -1,
    batch_ndims: int = 1,
    where: ArrayLike | None = None,
) -> Array:
    """`group_norm` with one group per channel. `x` needs at least one spatial axis.

    Examples:
        >>> print(fnops.instance_norm([[1.0, 10.0], [3.0, 14.0]], eps=0.0, batch_ndims=0))
        [[-1. -1.]
         [ 1.  1.]]
    """
    x = floating("x", x)
    channel, axes = _axes(x, channel_axis, batch_ndims)
    if not axes:
        raise ArgumentError(
            f"`x` {x.shape} has no spatial axis with `batch_ndims={batch_ndims}`, so the result "
            "would be all bias; pass `batch_ndims=0` for a single example"
        )
    where = mask_for(x, where)
    scale, bias = along("scale", scale, x, (channel,)), along("bias", bias, x, (channel,))
    found = statistics(x, axes, where, None)
    return standardize("instance_norm", x, found, scale, bias, eps, where)


def _axes(x: Array, channel_axis: int, batch_ndims: int) -> tuple[int, tuple[int, ...]]:
    """The channel axis, and the spatial axes."""
    channel = one_axis("channel_axis", channel_axis, x.shape)
    if not isinstance(batch_ndims, int) or not 0 <= batch_ndims <= channel:
        raise ArgumentError(
            f"`batch_ndims` is {batch_ndims!r}, but the channels of `x` {x.shape} are along axis "
            f"{channel}; pass at most {channel}, and `batch_ndims=0` for a single example"
        )
    return channel, tuple(axis for axis in range(batch_ndims, x.ndim) if axis != channel)
