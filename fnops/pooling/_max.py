"""Max and min pooling."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.dtypes import real, widen
from fnops._core.errors import ArgumentError
from fnops._core.integers import SIZE_LIMIT
from fnops._core.op import op
from fnops._sharding.explicit import replicate_axes
from fnops.pooling._clipping import clipped
from fnops.pooling._dispatch import window_argmax, window_max
from fnops.pooling._window import WINDOW_OPTIONS, Padding, Sizes, Window, resolve_window


@op(static=WINDOW_OPTIONS, integers=("x",))
def max_pool(
    x: ArrayLike,
    window: Sequence[int],
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    channel_axis: int | None = -1,
) -> Array:
    """The maximum of each window.

    NaN propagates, and padding is never picked. A tie gives its whole gradient to the first
    element in row-major order.

    Args:
        x: The input. Its spatial axes are the last `len(window)` other than `channel_axis`, and
            any others are batch axes.
        window: The window's size along each spatial axis.
        strides: One int, or one per spatial axis. The default is `window`, unlike flax's 1.
        padding: `"VALID"`, `"SAME"` (TensorFlow's), an int, or an int or `(low, high)` pair per
            spatial axis.
        dilation: The distance between a window's elements: one int, or one per spatial axis.
        ceil_mode: Whether a partial last window is kept, as in PyTorch.
        channel_axis: -1 for NHWC, 1 for NCHW, or None if there are no channels.

    Returns:
        The pooled array, in the dtype of `x`, integers included.

    Examples:
        >>> print(fnops.max_pool([1, 5, 3, 2, 4], (2,), ceil_mode=True, channel_axis=None))
        [5 3 4]
    """
    x = real("x", x)
    slides = resolve_window(x.shape, window, strides, padding, dilation, ceil_mode, channel_axis)
    x = replicate_axes(x, *(slide.axis for slide in slides))
    return pooled_max(x, slides)


@op(static=WINDOW_OPTIONS, integers=("x",))
def min_pool(
    x: ArrayLike,
    window: Sequence[int],
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    channel_axis: int | None = -1,
) -> Array:
    """The minimum of each window. Arguments, NaN, padding and ties are as in `max_pool`.

    Examples:
        >>> print(fnops.min_pool([1, 5, 3, 2, 4], (2,), ceil_mode=True, channel_axis=None))
        [1 2 4]
    """
    x = real("x", x)
    slides = resolve_window(x.shape, window, strides, padding, dilation, ceil_mode, channel_axis)
    x = replicate_axes(x, *(slide.axis for slide in slides))
    # Negation would wrap around for unsigned integers, and for the least signed one.
    reverse = jnp.negative if jnp.issubdtype(x.dtype, jnp.floating) else jnp.invert
    return reverse(pooled_max(reverse(x), slides))


@op(static=WINDOW_OPTIONS, integers=("x",))
def max_pool_with_indices(
    x: ArrayLike,
    window: Sequence[int],
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    channel_axis: int | None = -1,
) -> tuple[Array, Array]:
    """`max_pool`, and where each maximum came from.

    Returns:
        The maxima, and int32 indices of the same shape. As in PyTorch, an index is row-major over
        the spatial axes alone: `row * width + column`. It names the first maximum, or first NaN.

    Examples:
        >>> y, indices = fnops.max_pool_with_indices([1, 5, 3, 3], (2,), channel_axis=None)
        >>> print(y, indices)
        [5 3] [1 2]
    """
    x = real("x", x)
    slides = resolve_window(x.shape, window, strides, padding, dilation, ceil_mode, channel_axis)
    x = replicate_axes(x, *(slide.axis for slide in slides))
    if math.prod(slide.length for slide in slides) >= SIZE_LIMIT:
        raise ArgumentError(
            f"`x` has shape {x.shape}; int32 indices need fewer than 2**31 positions"
        )
    part = clipped(slides)
    indices = window_argmax(widened(lax.stop_gradient(x)), part.window)
    return pooled_max(x, slides), part.spread(indices)


def pooled_max(x: Array, window: Window) -> Array:
    part = clipped(window)
    return part.spread(window_max(widened(x), part.window)).astype(x.dtype)


def widened(x: Array) -> Array:
    """So that the gradients of overlapping windows add up in float32. Integers stay exact."""
    return widen(x) if jnp.issubdtype(x.dtype, jnp.floating) else x
