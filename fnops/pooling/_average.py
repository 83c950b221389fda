"""Average pooling."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import floating, widen
from fnops._core.op import op
from fnops._sharding.explicit import replicate_axes
from fnops.pooling._clipping import clipped
from fnops.pooling._dispatch import window_sum
from fnops.pooling._window import WINDOW_OPTIONS, Padding, Sizes, per_axis, resolve_window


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
) -> Array:
    """The mean of each window, summed in at least float32.

    Args:
        x: The input. This and the arguments not described here are those of `max_pool`.
        window: The window's size along each spatial axis.
        count_include_pad: Whether padding counts as zeros, as it does by default in PyTorch and
            flax but never in TensorFlow. What `ceil_mode` adds beyond the padding never counts.

    Returns:
        The pooled array, in the float dtype of `x`.

    Examples:
        >>> print(fnops.avg_pool([4.0, 6.0], (2,), 1, "SAME", channel_axis=None))
        [5. 6.]
    """
    x = floating("x", x)
    slides = resolve_window(x.shape, window, strides, padding, dilation, ceil_mode, channel_axis)
    x = replicate_axes(x, *(slide.axis for slide in slides))
    part = clipped(slides)
    total = part.spread(window_sum(widen(x), part.window))
    count = jnp.ones((), total.dtype)
    for slide in slides:
        counts = slide.counts(count_include_pad)
        if (counts == counts[0]).all():
            counts = counts[:1]
        count *= counts.reshape(per_axis((slide,), [-1], [1] * x.ndim)).astype(total.dtype)
    return (total / count).astype(x.dtype)
