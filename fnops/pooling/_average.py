"""Average pooling."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import scalar
from fnops._core.dtypes import floating, widen
from fnops._core.op import op
from fnops._core.values import is_above_zero, nan_unless
from fnops._tuning.choice import tuned
from fnops.pooling._arguments import WINDOW_OPTIONS, Padding, Sizes, resolve_window
from fnops.pooling._clipping import clip_window
from fnops.pooling._cpu.unrolled import unrolled_sum
from fnops.pooling._window import Window, reduce_window_args, replicate_spatial_axes


def _avg_pool(x: Array, window: Window, count_include_pad: bool, divisor: Array | None) -> Array:
    clipped = clip_window(window)
    sums = clipped.expand(window_sum(x, clipped.window))
    return sums / (_counts(sums, window, count_include_pad) if divisor is None else divisor)


def _reduce_window_sum(x: Array, window: Window) -> Array:
    """The formula that "reference" and GPUs run. A CPU adds slices instead."""
    return lax.reduce_window(x, np.zeros((), x.dtype), lax.add, **reduce_window_args(x, window))


_fast_sum = functools.partial(unrolled_sum, fallback=_reduce_window_sum)
window_sum = tuned(_reduce_window_sum, cpu=_fast_sum)


def _counts(sums: Array, window: Window, include_padding: bool) -> Array:
    """How many entries each of the `sums` has. It has size 1 along an axis where all are equal."""
    total = jnp.ones((), sums.dtype)
    for dim in window:
        counts = dim.counts(include_padding)
        if (counts == counts[0]).all():
            counts = counts[:1]
        total *= counts.reshape(dim.shape(-1, sums.ndim)).astype(sums.dtype)
    return total


@op(static=(*WINDOW_OPTIONS, "count_include_pad"))
def avg_pool(
    x: ArrayLike,
    window: Sequence[int],
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    channel_axis: int | None = -1,
    divisor_override: ArrayLike | None = None,
) -> Array:
    """The mean of each window, summed in at least float32.

    Args:
        x: The input. This and the arguments not described here are those of `max_pool`.
        window: The window's size along each spatial axis.
        count_include_pad: Whether padding counts as zeros, as it does by default in PyTorch and
            flax but never in TensorFlow. What `ceil_mode` adds beyond the padding never counts.
        divisor_override: A number other than 0 that divides every window's sum in place of its
            count, as in PyTorch. `count_include_pad` then changes nothing. 1 gives the sums.

    Returns:
        The pooled array, in the float dtype of `x`.

    Examples:
        >>> print(fnops.avg_pool([4.0, 6.0], (2,), 1, "SAME", channel_axis=None))
        [5. 6.]
        >>> print(fnops.avg_pool([4, 6], (2,), 1, "SAME", channel_axis=None, divisor_override=1))
        [10.  6.]
    """
    x = floating("x", x)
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
    wide = widen(x)
    divisor = None if divisor_override is None else _checked_divisor(divisor_override, wide)
    return _avg_pool(wide, dims, count_include_pad, divisor).astype(x.dtype)


def _checked_divisor(value: ArrayLike, x: Array) -> Array:
    divisor = scalar("divisor_override", value, x.dtype)
    valid = is_above_zero(jnp.abs(divisor))
    return nan_unless(valid, divisor, "avg_pool: `divisor_override` must be a number other than 0")
