"""The sum of powers under `lp_pool`: the plain version.

Each window divides its entries by its own number, so `lax.reduce_window` cannot take this sum.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.autodiff.remat import remat
from fnops._core.values import masked
from fnops.pooling._tiles import axis_shifts, padded_tiles, phase_axes, shifts, tile_window
from fnops.pooling._window import Window


def relative_power(x: Array, divisor: Array, p: Array) -> Array:
    """`(x / divisor)**p`, with the derivatives 0 where `x` is 0 and they are undefined."""
    ratio = x / divisor
    is_kink = (jnp.where(p == 1, x, ratio) == 0) & (p < 2)
    return masked(~is_kink, jnp.where(is_kink, 1, ratio) ** p)


def power_sum(x: Array, divisor: Array, p: Array, window: Window) -> Array:
    """Each window's sum of `(x / divisor)**p`. `divisor` is a constant near its largest entry.

    It loops over the shifts of `_tiles.py`, so memory and compile time do not grow with the window.
    """
    tiles, phases = padded_tiles(x, window), phase_axes(window)
    first_shift = [min(axis_shifts(dim)) for dim in window]
    steps = [(np.subtract(shift, first_shift), taps >= 0) for shift, taps in shifts(window)]

    @remat
    def one_shift(starts: Array | np.ndarray, is_read: Array | np.ndarray) -> Array:
        part = tiles
        for dim, start in zip(tile_window(window), starts, strict=True):
            part = lax.dynamic_slice_in_dim(part, start, dim.outputs, dim.axis)
        is_read = jnp.expand_dims(is_read, [a for a in range(part.ndim) if a not in phases])
        powers = relative_power(masked(is_read, part), jnp.expand_dims(divisor, phases), p)
        return jnp.sum(powers, phases)

    total = one_shift(*steps[0])
    if len(steps) == 1:
        return total
    rest = tuple(np.stack(column) for column in zip(*steps[1:], strict=True))
    return lax.scan(lambda total, step: (total + one_shift(*step), None), total, rest)[0]
