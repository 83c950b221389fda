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
from fnops.pooling._dispatch import window_max, window_sum
from fnops.pooling._max import widened
from fnops.pooling._window import Slide, per_axis, spatial_axes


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
    for axis, outputs in _outputs(x, output_shape, channel_axis):
        y, slide, is_original = _laid_out(replicate_axes(y, axis), axis, outputs)
        along = per_axis((slide,), [-1], [1] * x.ndim)
        y = window_sum(masked(jnp.asarray(is_original.reshape(along)), y), (slide,))
        y /= is_original.sum(1).reshape(along).astype(y.dtype)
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
    y = widened(x)
    for axis, outputs in _outputs(x, output_shape, channel_axis):
        y, slide, _ = _laid_out(replicate_axes(y, axis), axis, outputs)
        y = window_max(y, (slide,))
    return y.astype(x.dtype)


def _outputs(x: Array, output_shape: Sequence[int], channel_axis: int | None) -> list[tuple]:
    """Each spatial axis with its output size. Last first, which keeps ties in row-major order."""
    axes = spatial_axes("output_shape", output_shape, x.shape, channel_axis)
    if any(x.shape[axis] == 0 for axis in axes):
        raise ArgumentError(f"`x` {x.shape} has an empty spatial axis; only the batch may be empty")
    return list(zip(axes, output_shape, strict=True))[::-1]


def _laid_out(x: Array, axis: int, outputs: int) -> tuple[Array, Slide, np.ndarray]:
    """Lays the windows end to end, repeating the last entry of the shorter ones.

    Also returns the window that then pools them, and per output and tap whether it is no repeat.
    """
    edges = np.arange(outputs + 1) * x.shape[axis]
    starts, stops = edges[:-1, None] // outputs, -(-edges[1:, None] // outputs)
    size = int(np.max(stops - starts))
    positions = starts + np.arange(size)
    if x.shape[axis] % outputs:
        x = take_static(x, np.minimum(positions, stops - 1).ravel(), axis)
    slide = Slide(axis, outputs * size, size, size, dilation=1, low=0, high=0, outputs=outputs)
    return x, slide, positions < stops
