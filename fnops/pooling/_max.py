"""Max and min pooling."""

import functools
import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.dtypes import real, widen
from fnops._core.errors import ArgumentError
from fnops._core.integers import SIZE_LIMIT
from fnops._core.op import op
from fnops._tuning.choice import tuned
from fnops.pooling._argmax import reduce_window_argmax
from fnops.pooling._arguments import WINDOW_OPTIONS, Padding, Sizes, resolve_window
from fnops.pooling._clipping import clip_window
from fnops.pooling._cpu.unrolled import unrolled_argmax, unrolled_max
from fnops.pooling._max_derivative import with_argmax_derivative
from fnops.pooling._window import Window, lowest, reduce_window_args, replicate_spatial_axes


@with_argmax_derivative
def _reduce_window_max(x: Array, window: Window) -> Array:
    """The formula that "reference" runs. CPUs and GPUs take the maximum of slices instead."""
    return lax.reduce_window(x, lowest(x.dtype), lax.max, **reduce_window_args(x, window))


_fast_max = functools.partial(unrolled_max, fallback=_reduce_window_max)
_fast_argmax = functools.partial(unrolled_argmax, window_max=_fast_max)
window_max = tuned(_reduce_window_max, cpu=_fast_max, gpu=_fast_max)
_window_argmax = tuned(reduce_window_argmax, cpu=_fast_argmax, gpu=_fast_argmax)


def _max_pool(x: Array, window: Window) -> Array:
    clipped = clip_window(window)
    return clipped.expand(window_max(widen_floats(x), clipped.window)).astype(x.dtype)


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
    dims = resolve_window(
        x.shape,
        window,
        strides,
        padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        channel_axis=channel_axis,
    )
    x = replicate_spatial_axes(x, dims)
    return _max_pool(x, dims)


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
    dims = resolve_window(
        x.shape,
        window,
        strides,
        padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        channel_axis=channel_axis,
    )
    x = replicate_spatial_axes(x, dims)
    # Integers are inverted bitwise: negation wraps for unsigned ones, and for the least signed one.
    negate = jnp.negative if jnp.issubdtype(x.dtype, jnp.floating) else jnp.invert
    return negate(_max_pool(negate(x), dims))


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
    dims = resolve_window(
        x.shape,
        window,
        strides,
        padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        channel_axis=channel_axis,
    )
    x = replicate_spatial_axes(x, dims)
    if math.prod(dim.length for dim in dims) >= SIZE_LIMIT:
        raise ArgumentError(
            f"`x` has shape {x.shape}; int32 indices need fewer than 2**31 positions"
        )
    clipped = clip_window(dims)
    indices = _window_argmax(widen_floats(lax.stop_gradient(x)), clipped.window)
    return _max_pool(x, dims), clipped.expand(indices)


def widen_floats(x: Array) -> Array:
    """Makes the gradients of overlapping windows add up in float32. Integers stay exact."""
    return widen(x) if jnp.issubdtype(x.dtype, jnp.floating) else x
