"""Group norm and instance norm, which normalize each example over its positions."""

from functools import partial

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import mask_for, one_axis
from fnops._core.dtypes import floating
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._sharding.explicit import replicate_axes
from fnops._sharding.reshapes import split_axes
from fnops._special.moments.axes import MomentAxes
from fnops._special.moments.statistics import compute_moments
from fnops.normalization._cpu.standardize import standardize
from fnops.normalization._dispatch import dispatch
from fnops.normalization._inverse_std import inverse_std
from fnops.normalization._params import Params, checked_params


def _group_norm(
    name: str,
    x: Array,
    *,
    over: MomentAxes,
    eps: ArrayLike,
    scale: ArrayLike = 1.0,
    bias: ArrayLike = 0.0,
) -> Array:
    """The formula that "reference" runs. `over` spans the positions, and a group's channels."""
    moments = compute_moments(x, over)
    centered = (x - moments.pivot) - moments.residual  # The mean comes in two parts.
    return centered * inverse_std(name, moments.variance, eps, moments.num_kept) * scale + bias


def _sum_within_groups(sums: Array, *, shape: tuple[int, ...], axis: int, num_groups: int) -> Array:
    """Gives each channel the total of its group. The input has `shape`, with channels on `axis`.

    Summing each channel first spares the large array a reshape and a short inner loop.
    """
    per_channel = jnp.ones([n if a == axis else 1 for a, n in enumerate(shape)], sums.dtype)
    sums = replicate_axes(sums * per_channel, axis)
    parts = [(num_groups, n // num_groups) if a == axis else (n,) for a, n in enumerate(sums.shape)]
    groups = split_axes(sums, parts)
    totals = jnp.sum(groups, axis + 1, keepdims=True) * jnp.ones_like(groups)
    return totals.reshape(sums.shape)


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
    channel, spatial_axes = _channel_and_spatial_axes(x, channel_axis, batch_ndims)
    channels = x.shape[channel]
    if not isinstance(num_groups, int) or num_groups < 1 or channels % num_groups:
        divisors = [n for n in range(1, channels + 1) if channels % n == 0]
        raise ArgumentError(
            f"`num_groups` {num_groups!r} does not divide the {channels} channels along axis "
            f"{channel}; pass one of {divisors}, or check `channel_axis`"
        )
    merge = partial(_sum_within_groups, shape=x.shape, axis=channel, num_groups=num_groups)
    over = MomentAxes(spatial_axes, mask_for(x, where), merge=merge)
    params = checked_params(x, (channel,), scale=scale, bias=bias, eps=eps)
    return _normalize("group_norm", x, params, over)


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
    channel, spatial_axes = _channel_and_spatial_axes(x, channel_axis, batch_ndims)
    if not spatial_axes:
        raise ArgumentError(
            f"`x` {x.shape} has no spatial axis with `batch_ndims={batch_ndims}`, so the result "
            "would be all bias; pass `batch_ndims=0` for a single example"
        )
    over = MomentAxes(spatial_axes, mask_for(x, where))
    params = checked_params(x, (channel,), scale=scale, bias=bias, eps=eps)
    return _normalize("instance_norm", x, params, over)


def _normalize(name: str, x: Array, params: Params, over: MomentAxes) -> Array:
    formula, fast = partial(_group_norm, name, over=over), partial(standardize, name, over=over)
    return dispatch(x, params, over.where, formula=formula, fast=fast)


def _channel_and_spatial_axes(
    x: Array, channel_axis: int, batch_ndims: int
) -> tuple[int, tuple[int, ...]]:
    channel = one_axis("channel_axis", channel_axis, x.shape)
    if not isinstance(batch_ndims, int) or not 0 <= batch_ndims <= channel:
        raise ArgumentError(
            f"`batch_ndims` is {batch_ndims!r}, but the channels of `x` {x.shape} are along axis "
            f"{channel}; pass at most {channel}, and `batch_ndims=0` for a single example"
        )
    return channel, tuple(axis for axis in range(batch_ndims, x.ndim) if axis != channel)
