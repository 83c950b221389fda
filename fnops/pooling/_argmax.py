"""Where each window's maximum lies, by XLA's window ops: the plain version."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._sharding.reshapes import merge_axes, split_by_shard
from fnops.pooling._window import Window, WindowDim, lowest, per_axis, reduce_window_args

Pair = tuple[Array, Array]  # Values, and their flat indices.


def reduce_window_argmax(x: Array, window: Window) -> Array:
    """The `flat_indices` of each window's first maximum. NaN counts as the largest value."""
    pair = x, flat_indices(x, window)
    if undilated := tuple(dim for dim in window if dim.dilation == 1):
        pair = _reduce(pair, undilated)
    for dim in window:
        if dim.dilation > 1:
            pair = _reduce_dilated(pair, dim)
    return pair[1]


def _first_max(a: Pair, b: Pair) -> Pair:
    (a_value, a_index), (b_value, b_index) = a, b
    a_is_nan, b_is_nan = a_value != a_value, b_value != b_value
    tie = (a_value == b_value) | (a_is_nan & b_is_nan)
    a_wins = lax.select(tie, a_index < b_index, (a_value > b_value) | a_is_nan)
    return lax.select(a_wins, a_value, b_value), lax.select(a_wins, a_index, b_index)


def _identity(dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The pair that stands for padding. It loses to every entry, even in a tie."""
    return lowest(dtype), np.array(np.iinfo(np.int32).max, np.int32)


def _reduce(pair: Pair, window: Window) -> Pair:
    x, _ = pair
    return lax.reduce_window(pair, _identity(x.dtype), _first_max, **reduce_window_args(x, window))


def _reduce_dilated(pair: Pair, dim: WindowDim) -> Pair:
    """`_reduce(pair, (dim,))`, without giving XLA a dilation.

    JAX's own tests skip a dilated `reduce_window` of several operands on TPUs, as unsupported. So
    the axis is cut into rows of `dilation` entries, which makes each window part of a column.
    """
    num_starts = (dim.outputs - 1) * dim.stride + 1
    start_rows = -(-num_starts // dim.dilation)
    rows = start_rows + dim.size - 1

    def into_rows(x: Array, fill: np.ndarray) -> Array:
        edges = dim.low, rows * dim.dilation - dim.low - dim.length, 0
        x = lax.pad(x, fill, per_axis((dim,), [edges], [(0, 0, 0)] * x.ndim))
        return split_by_shard(x, dim.axis, rows)

    def from_rows(y: Array) -> Array:
        return lax.slice_in_dim(merge_axes(y, dim.axis), 0, num_starts, dim.stride, dim.axis)

    column = dim._replace(length=rows, stride=1, dilation=1, low=0, high=0, outputs=start_rows)
    values, indices = map(into_rows, pair, _identity(pair[0].dtype))
    values, indices = _reduce((values, indices), (column,))
    return from_rows(values), from_rows(indices)


def flat_indices(x: Array, window: Window) -> Array:
    """For each entry of `x`, its row-major index over the window's axes."""
    flat = jnp.zeros_like(x, jnp.int32)
    for dim in window:
        shape = dim.shape(dim.length, x.ndim)
        flat = flat * dim.length + lax.broadcasted_iota(jnp.int32, shape, dim.axis)
    return flat


def take_flat(x: Array, indices: Array, window: Window) -> Array:
    """The entries of `x` at the given `flat_indices`, one for each output."""
    axes, last = [dim.axis for dim in window], range(-len(window), 0)

    def flatten(a: Array) -> Array:
        a = jnp.moveaxis(a, axes, last)
        return a.reshape(*a.shape[: -len(axes)], math.prod(a.shape[-len(axes) :]))

    taken = jnp.take_along_axis(flatten(x), flatten(indices), -1, mode="promise_in_bounds")
    taken = taken.reshape(*taken.shape[:-1], *(dim.outputs for dim in window))
    return jnp.moveaxis(taken, last, axes)
