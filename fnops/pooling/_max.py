"""Max pooling."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import real, widen
from fnops._core.jit import op
from fnops.pooling._dispatch import window_max
from fnops.pooling._window import WINDOW_OPTIONS, Padding, Sizes, Window, resolve_window


@op(static=WINDOW_OPTIONS)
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
    return pooled_max(x, slides)


def pooled_max(x: Array, window: Window) -> Array:
    """Floats are widened, so that the gradients of overlapping windows add up in float32."""
    wide = widen(x) if jnp.issubdtype(x.dtype, jnp.floating) else x
    return window_max(wide, window).astype(x.dtype)
