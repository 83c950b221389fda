"""Pooling by XLA's window ops: the plain version."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.autodiff.linear import linear_map
from fnops._sharding.reshapes import merge_axes, split_by_shard
from fnops.pooling._window import Slide, Window, per_axis


def lowest(dtype: np.dtype) -> np.ndarray:
    """The identity of `maximum`."""
    if jnp.issubdtype(dtype, jnp.floating):
        return np.array(-np.inf, dtype)
    return np.array(jnp.iinfo(dtype).min if jnp.issubdtype(dtype, jnp.integer) else False, dtype)


def window_sum(x: Array, window: Window) -> Array:
    return lax.reduce_window(x, np.zeros((), x.dtype), lax.add, **geometry(x, window))


@functools.partial(custom_jvp, nondiff_argnums=(1,))
def window_max(x: Array, window: Window) -> Array:
    return _plain_max(x, window)


@window_max.defjvp
def _window_max_jvp(window: Window, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    y = window_max(x, window)

    def gather(dx: Array, x: Array) -> Array:
        # JAX's own forward mode breaks ties in another order than its reverse mode.
        return take(dx, window_argmax(x, window), window)

    def scatter(dy: Array, x: Array) -> Array:
        # JAX's own reverse mode lets padding tie with -inf, and passes over NaN. Moving every
        # number one step towards 0 keeps their order, and frees -inf for padding and +inf for NaN.
        rank = jnp.where(jnp.isnan(x), jnp.inf, jnp.nextafter(x, jnp.zeros_like(x)))
        return jax.vjp(lambda rank: _plain_max(rank, window), rank)[1](dy)[0]

    if any(slide.dilation > 1 for slide in window):  # XLA's select-and-scatter has no dilation.
        return y, gather(dx, lax.stop_gradient(x))
    return y, linear_map(gather, scatter, dx, x, y)


def window_argmax(x: Array, window: Window) -> Array:
    """The `positions` of each window's first maximum. NaN counts as the largest value."""
    padding = np.array(np.iinfo(np.int32).max, np.int32)

    def better(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        a_nan, b_nan = a[0] != a[0], b[0] != b[0]
        tie = (a[0] == b[0]) | (a_nan & b_nan)
        wins = lax.select(tie, a[1] < b[1], (a[0] > b[0]) | a_nan)
        return lax.select(wins, a[0], b[0]), lax.select(wins, a[1], b[1])

    def best(pair: tuple[Array, Array], part: Window) -> tuple[Array, Array]:
        return lax.reduce_window(pair, identities, better, **geometry(pair[0], part))

    # JAX's own tests skip a dilated `reduce_window` of several operands on TPUs, as unsupported.
    identities = lowest(x.dtype), padding
    pair = x, positions(x, window)
    if undilated := tuple(s for s in window if s.dilation == 1):
        pair = best(pair, undilated)
    for slide in (s for s in window if s.dilation > 1):
        pair = _without_dilation(best, pair, identities, slide)
    return pair[1]


def _without_dilation(reduce: Callable, arrays: tuple, fills: tuple, slide: Slide) -> tuple:
    """`reduce(arrays, (slide,))`. In rows of `dilation` entries, a window is part of a column."""
    reach = (slide.outputs - 1) * slide.stride + 1
    starts = -(-reach // slide.dilation)
    rows = starts + slide.size - 1

    def in_rows(x: Array, fill: np.ndarray) -> Array:
        edges = slide.low, rows * slide.dilation - slide.low - slide.length, 0
        x = lax.pad(x, fill, per_axis((slide,), [edges], [(0, 0, 0)] * x.ndim))
        return split_by_shard(x, slide.axis, rows)

    column = slide._replace(length=rows, stride=1, dilation=1, low=0, high=0, outputs=starts)
    results = reduce(tuple(map(in_rows, arrays, fills)), (column,))
    return tuple(
        lax.slice_in_dim(merge_axes(y, slide.axis), 0, reach, slide.stride, slide.axis)
        for y in results
    )


def positions(x: Array, window: Window) -> Array:
    """For each entry of `x`, its row-major index over the window's axes."""
    flat = jnp.zeros_like(x, jnp.int32)
    for slide in window:
        shape = per_axis((slide,), [slide.length], [1] * x.ndim)
        flat = flat * slide.length + lax.broadcasted_iota(jnp.int32, shape, slide.axis)
    return flat


def take(x: Array, indices: Array, window: Window) -> Array:
    """The entries of `x` at the given `positions`."""
    axes, last = [slide.axis for slide in window], range(-len(window), 0)

    def flatten(a: Array) -> Array:
        a = jnp.moveaxis(a, axes, last)
        return a.reshape(*a.shape[: -len(axes)], math.prod(a.shape[-len(axes) :]))

    taken = jnp.take_along_axis(flatten(x), flatten(indices), -1, mode="promise_in_bounds")
    return jnp.moveaxis(taken.reshape(*taken.shape[:-1], *(s.outputs for s in window)), last, axes)


def _plain_max(x: Array, window: Window) -> Array:
    return lax.reduce_window(x, lowest(x.dtype), lax.max, **geometry(x, window))


def geometry(x: Array, window: Window) -> dict[str, Any]:
    """The arguments of `reduce_window`."""
    ones = [1] * x.ndim
    pads = [(s.low, max(0, s.overhang)) for s in window]
    return {
        "window_dimensions": per_axis(window, [s.size for s in window], ones),
        "window_strides": per_axis(window, [s.stride for s in window], ones),
        "padding": per_axis(window, pads, [(0, 0)] * x.ndim),
        "window_dilation": per_axis(window, [s.dilation for s in window], ones),
    }
