"""Pooling by the p-norm."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import scalar
from fnops._core.dtypes import floating, widen
from fnops._core.op import op
from fnops._core.values import masked, nan_unless
from fnops._special.magnitudes import safe_divisor
from fnops._tuning.choice import tuned
from fnops.pooling._arguments import Padding, Sizes, resolve_window
from fnops.pooling._clipping import clip_window
from fnops.pooling._gpu.powers import fused_power_sum
from fnops.pooling._max import window_max
from fnops.pooling._powers import power_sum
from fnops.pooling._tiles import as_single_tile
from fnops.pooling._window import Window, replicate_spatial_axes


def _lp_pool(x: Array, p: Array, window: Window) -> Array:
    """`m * sum((|x| / m)**p)**(1 / p)`, where `m` is the window's largest magnitude."""
    magnitude = nan_unless(p > 0, jnp.abs(x), "lp_pool: `p` must be above 0")
    max_abs = window_max(masked(magnitude != 0, magnitude), window)  # A zero gets no gradient.
    finite_p, m = jnp.where((p > 0) & (p < jnp.inf), p, 2), safe_divisor(max_abs)
    tiled = tuple(map(as_single_tile, window))
    total = _power_sum(masked(p != jnp.inf, magnitude), m, finite_p, tiled)  # sum((|x| / m)**p)
    norm = masked(total != 0, jnp.where(total == 0, 1, total) ** (1 / finite_p)) * m
    return jnp.where(p == jnp.inf, max_abs, norm)


# A TPU keeps the plain loop. It launches no kernels, and it may write the GPU's view to memory.
_power_sum = tuned(power_sum, gpu=fused_power_sum, tpu=power_sum, saves_inputs=True)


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
    dims = resolve_window(
        x.shape, window, strides, padding, ceil_mode=ceil_mode, channel_axis=channel_axis
    )
    wide, clipped = widen(replicate_spatial_axes(x, dims)), clip_window(dims)
    y = _lp_pool(wide, scalar("p", p, wide.dtype), clipped.window)
    return clipped.expand(y).astype(x.dtype)
