"""Pooling to a given output shape."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import floating, real, widen
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import masked
from fnops._sharding.explicit import replicate_axes, take_static
from fnops.pooling._arguments import spatial_axes
from fnops.pooling._average import window_sum
from fnops.pooling._max import widen_floats, window_max
from fnops.pooling._window import WindowDim


def _adaptive_avg(x: Array, axis: int, outputs: int) -> Array:
    windows, dim, is_real = _gather_windows(x, axis, outputs)
    along_axis = dim.shape(-1, x.ndim)
    sums = window_sum(masked(jnp.asarray(is_real.reshape(along_axis)), windows), (dim,))
    return sums / is_real.sum(1).reshape(along_axis).astype(sums.dtype)


def _adaptive_max(x: Array, axis: int, outputs: int) -> Array:
    windows, dim, _ = _gather_windows(x, axis, outputs)
    return window_max(windows, (dim,))


def _gather_windows(x: Array, axis: int, outputs: int) -> tuple[Array, WindowDim, np.ndarray]:
    """Lays the windows of one axis end to end. A shorter window repeats its last entry.

    It also returns the window that pools the result, and a mask of shape `(outputs, size)` that is
    False for the repeats.
    """
    x, length, i = replicate_axes(x, axis), x.shape[axis], np.arange(outputs)[:, None]
    starts = i * length // outputs  # floor(i * n / m)
    stops = -(-(i + 1) * length // outputs)  # ceil((i + 1) * n / m)
    size = int(np.max(stops - starts))
    positions = starts + np.arange(size)
    if length % outputs:
        x = take_static(x, np.minimum(positions, stops - 1).ravel(), axis)
    dim = WindowDim(axis, outputs * size, size, size, dilation=1, low=0, high=0, outputs=outputs)
    return x, dim, positions < stops


@op(static=("output_shape", "channel_axis"))
def adaptive_avg_pool(
    x: ArrayLike, output_shape: Sequence[int], *, channel_axis: int | None = -1
) -> Array:
    """The means of windows that divide the spatial axes into `output_shape`.

    The windows are PyTorch's: of `m` outputs for `n` entries, output `i` reads from
    `floor(i * n / m)` up to `ceil((i + 1) * n / m)`, so neighbours may overlap.

    Args:
        x: The input. Its spatial axes are the last `len(output_shape)` other than `channel_axis`.
        output_shape: The size of each spatial axis of the result. All ones is global pooling.
        channel_axis: -1 for NHWC, 1 for NCHW, or None if there are no channels.

    Returns:
        The pooled array, in the float dtype of `x`.

    Examples:
        >>> print(fnops.adaptive_avg_pool([1, 2, 3, 4, 5], (3,), channel_axis=None))
        [1.5 3.  4.5]
    """
    x = floating("x", x)
    y = widen(x)
    for axis, outputs in _axes_and_sizes(x, output_shape, channel_axis):
        y = _adaptive_avg(y, axis, outputs)
    return y.astype(x.dtype)


@op(static=("output_shape", "channel_axis"), integers=("x",))
def adaptive_max_pool(
    x: ArrayLike, output_shape: Sequence[int], *, channel_axis: int | None = -1
) -> Array:
    """The maxima of `adaptive_avg_pool`'s windows. Dtype, NaN and ties are as in `max_pool`.

    Examples:
        >>> print(fnops.adaptive_max_pool([1, 2, 3, 4, 5], (3,), channel_axis=None))
        [2 4 5]
    """
    x = real("x", x)
    y = widen_floats(x)
    for axis, outputs in _axes_and_sizes(x, output_shape, channel_axis):
        y = _adaptive_max(y, axis, outputs)
    return y.astype(x.dtype)


def _axes_and_sizes(x: Array, output_shape: Sequence[int], channel_axis: int | None) -> list[tuple]:
    """Each spatial axis and its new size. The last comes first, so ties go by row-major order."""
    axes = spatial_axes("output_shape", output_shape, x.shape, channel_axis)
    if any(x.shape[axis] == 0 for axis in axes):
        raise ArgumentError(f"`x` {x.shape} has an empty spatial axis; only the batch may be empty")
    return list(zip(axes, output_shape, strict=True))[::-1]
