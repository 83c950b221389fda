"""Pooling tuned for the CPU, where XLA's window ops and their scatters are slow."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.compiler import recomputed
from fnops.pooling import _native
from fnops.pooling._taps import reduce_taps, taps
from fnops.pooling._tiles import sum_tiles, tap_dtype
from fnops.pooling._window import Window, tap_count

MAX_TAPS = 27  # Unrolled in one loop. Beyond this, compile time outweighs the gain.


def window_sum(x: Array, window: Window) -> Array:
    for part in _passes(window):
        x = _sum(x, part) if tap_count(part) <= MAX_TAPS else _native.window_sum(x, part)
    return x


def window_max(x: Array, window: Window) -> Array:
    for part in _passes(window):
        x = _max(x, part) if tap_count(part) <= MAX_TAPS else _native.window_max(x, part)
    return x


def _passes(window: Window) -> list[Window]:
    """Takes a large window one axis at a time. Last axis first keeps ties in row-major order."""
    return [window] if tap_count(window) <= MAX_TAPS else [(slide,) for slide in reversed(window)]


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _sum(x: Array, window: Window) -> Array:
    return reduce_taps(x, window, lax.add, np.zeros((), x.dtype))


@_sum.defjvp
def _sum_jvp(window: Window, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return _sum(*primals, window), recomputed(lambda dx: sum_tiles(dx, window))(*tangents)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _max(x: Array, window: Window) -> Array:
    return reduce_taps(x, window, lax.max, _native.lowest(x.dtype))


@_max.defjvp
def _max_jvp(window: Window, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    y = _max(x, window)
    return y, recomputed(lambda dx, won: sum_tiles(dx, window, won))(dx, _winners(x, y, window))


def _winners(x: Array, y: Array, window: Window) -> Array:
    """The number of the first tap that holds each maximum `y`."""
    none = np.array(tap_count(window), tap_dtype(window))
    candidates = []
    for number, inputs, outputs in taps(window):
        tap = inputs.of(x)
        wins = (tap == outputs.of(y)) | (tap != tap)
        candidates.append(outputs.embed(jnp.where(wins, np.array(number, none.dtype), none), none))
    return functools.reduce(lax.min, candidates)
