"""Pooling by slices, which fuse into one loop each way, and a backward pass with no scatter.

XLA's own window ops are slow on a CPU. On a GPU, the gradient of their maximum moves three times
the bytes. Both platforms run the same maximum, except that `materialize` acts only on a CPU.

A `fallback` takes the passes that have too many taps to unroll.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.autodiff.remat import remat
from fnops._tuning.hints import materialize
from fnops.pooling._argmax import flat_indices, reduce_window_argmax, take_flat
from fnops.pooling._cpu.passes import MAX_TAPS, passes
from fnops.pooling._cpu.tangents import sum_tiles
from fnops.pooling._cpu.taps import reduce_taps, tap_flat_indices, winning_taps
from fnops.pooling._window import Window, WindowFunction, lowest, tap_count


def unrolled_sum(x: Array, window: Window, *, fallback: WindowFunction) -> Array:
    return _in_passes(x, window, _sum, fallback)


def unrolled_max(x: Array, window: Window, *, fallback: WindowFunction) -> Array:
    return _in_passes(x, window, _max, fallback)


def unrolled_argmax(x: Array, window: Window, *, window_max: WindowFunction) -> Array:
    """Each pass picks among the indices that the pass before it kept."""
    parts, indices = passes(window), flat_indices(x, window)
    for part in parts:
        y = _materialize_floats(window_max(x, part))
        if tap_count(part) <= MAX_TAPS:
            picked = tap_flat_indices(winning_taps(x, y, part), part)
        else:
            picked = reduce_window_argmax(x, part)
        indices = picked if len(parts) == 1 else take_flat(indices, picked, part)
        x = y
    return indices


def _in_passes(
    x: Array, window: Window, unrolled: WindowFunction, fallback: WindowFunction
) -> Array:
    for i, part in enumerate(passes(window)):
        reduce = unrolled if tap_count(part) <= MAX_TAPS else fallback
        x = reduce(_materialize_floats(x) if i else x, part)
    return x


def _materialize_floats(x: Array) -> Array:
    return materialize(x) if jnp.issubdtype(x.dtype, jnp.floating) else x


@functools.partial(custom_jvp, nondiff_argnums=(1,))
def _sum(x: Array, window: Window) -> Array:
    return reduce_taps(x, window, lax.add, np.zeros((), x.dtype))


@_sum.defjvp
def _sum_jvp(window: Window, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return _sum(*primals, window), remat(lambda dx: sum_tiles(dx, window))(*tangents)


@functools.partial(custom_jvp, nondiff_argnums=(1,))
def _max(x: Array, window: Window) -> Array:
    return reduce_taps(x, window, lax.max, lowest(x.dtype))


@_max.defjvp
def _max_jvp(window: Window, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    y = materialize(_max(x, window))
    winners = winning_taps(x, y, window)
    return y, remat(lambda dx, winners: sum_tiles(dx, window, winners))(dx, winners)
