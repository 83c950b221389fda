"""Pooling by the p-norm."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import scalar
from fnops._core.dtypes import floating, widen
from fnops._core.op import op
from fnops._core.values import masked, nan_unless
from fnops._sharding.explicit import replicate_axes
from fnops._special.magnitudes import safe_divisor
from fnops.pooling._clipping import clipped
from fnops.pooling._dispatch import window_max, window_powers
from fnops.pooling._passes import tidied
from fnops.pooling._window import Padding, Sizes, resolve_window


@op(static=("window", "strides", "padding", "ceil_mode", "channel_axis"))
def lp_pool(
    x: ArrayLike,
    window: Sequence[int],
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    p: ArrayLike = 2.0,
    ceil_mode: bool = False,
    channel_axis: int | None = -1,
) -> Array:
    """`sum(|x|**p)**(1 / p)` over the real elements of each window.

    Powers are taken relative to the window's largest magnitude, so they stay in range. A window
    of zeros has gradient 0. PyTorch's version omits the absolute value, and rescales partial
    windows.

    Args:
        x: The input. This and the arguments not described here are those of `max_pool`.
        window: The window's size along each spatial axis.
        p: Above 0. `inf` gives the largest magnitude.

    Returns:
        The pooled array, in the float dtype of `x`.

    Examples:
        >>> print(fnops.lp_pool([3.0, -4.0, 0.0, 2.0], (2,), channel_axis=None))
        [5. 2.]
    """
    x = floating("x", x)
    slides = resolve_window(x.shape, window, strides, padding, 1, ceil_mode, channel_axis)
    x = replicate_axes(x, *(slide.axis for slide in slides))
    wide, part = widen(x), clipped(slides)
    p = scalar("p", p, wide.dtype)
    size = nan_unless(p > 0, jnp.abs(wide), "lp_pool: `p` must be above 0")
    peak = window_max(masked(size != 0, size), part.window)
    power, divisor = jnp.where((p > 0) & (p < jnp.inf), p, 2), safe_divisor(peak)
    tiled = tuple(map(tidied, part.window))
    total = window_powers(masked(p != jnp.inf, size), divisor, power, tiled)
    y = masked(total != 0, jnp.where(total == 0, 1, total) ** (1 / power)) * divisor
    return part.spread(jnp.where(p == jnp.inf, peak, y)).astype(x.dtype)
