"""Pooling by slices, which fuse into one loop each way, and a backward pass with no scatter.

XLA's own window ops are slow on a CPU, and their maximum's gradient moves three times the bytes on
a GPU. Both platforms run this code, and differ only in `stored`.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.autodiff.remat import remat
from fnops._tuning.hints import materialize
from fnops.pooling import _reference
from fnops.pooling._passes import MAX_TAPS, passes
from fnops.pooling._taps import reduce_taps, tap_positions, winning_taps
from fnops.pooling._tiles import sum_tiles
from fnops.pooling._window import Window, tap_count

Reduction = Callable[[Array, Window], Array]


def window_sum(x: Array, window: Window) -> Array:
    return _in_passes(x, window, _sum, _reference.window_sum)


def window_max(x: Array, window: Window) -> Array:
    return _in_passes(x, window, _max, _reference.window_max)


def window_argmax(x: Array, window: Window) -> Array:
    parts = passes(window)
    positions = _reference.positions(x, window)
    for part in parts:
        y = window_max(x, part)
        y = materialize(y) if jnp.issubdtype(y.dtype, jnp.floating) else y
        if tap_count(part) <= MAX_TAPS:
            within = tap_positions(winning_taps(x, y, part), part)
        else:
            within = _reference.window_argmax(x, part)
        x, positions = y, within if len(parts) == 1 else _reference.take(positions, within, part)
    return positions


def _in_passes(x: Array, window: Window, unrolled: Reduction, plain: Reduction) -> Array:
    for i, part in enumerate(passes(window)):
        if i and jnp.issubdtype(x.dtype, jnp.floating):
            x = materialize(x)
        x = (unrolled if tap_count(part) <= MAX_TAPS else plain)(x, part)
    return x


@functools.partial(custom_jvp, nondiff_argnums=(1,))
def _sum(x: Array, window: Window) -> Array:
    return reduce_taps(x, window, lax.add, np.zeros((), x.dtype))


@_sum.defjvp
def _sum_jvp(window: Window, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return _sum(*primals, window), remat(lambda dx: sum_tiles(dx, window))(*tangents)


@functools.partial(custom_jvp, nondiff_argnums=(1,))
def _max(x: Array, window: Window) -> Array:
    return reduce_taps(x, window, lax.max, _reference.lowest(x.dtype))


@_max.defjvp
def _max_jvp(window: Window, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    y = materialize(_max(x, window))
    winners = winning_taps(x, y, window)
    return y, remat(lambda dx, winners: sum_tiles(dx, window, winners))(dx, winners)
