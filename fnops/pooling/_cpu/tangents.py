"""The tangent of a window's sum or maximum, written on tiles so that its transpose is one loop."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from fnops.pooling._cpu.regions import Region, has_few_edges
from fnops.pooling._tiles import (
    axis_shifts,
    phase_axes,
    shifts,
    split_into_tiles,
    tile_count,
    tile_window,
)
from fnops.pooling._window import Window, WindowDim, pad

Margin = tuple[int, int]  # The extra outputs before and after the real ones, along one axis.


def sum_tiles(x: Array, window: Window, winners: Array | None = None) -> Array:
    """The sum of each window. Given a tap's number for each output, it is that tap alone."""
    zero, tiles, phases = np.zeros((), x.dtype), split_into_tiles(x, window), phase_axes(window)
    counts, margins = [tile_count(dim) for dim in window], _margins(window, x.ndim)
    sizes = [low + dim.outputs + high for dim, (low, high) in zip(window, margins, strict=True)]
    if winners is not None:
        winners = pad(winners, window, margins, np.array(0, np.int8))

    parts = []
    for shift, taps in shifts(window):
        tile_ranges = list(map(_tiles_read, window, shift, margins))
        if not all(tile_ranges):
            continue
        inputs = Region(tile_window(window), tile_ranges, counts)
        outputs = Region(window, list(map(_outputs_written, tile_ranges, shift, margins)), sizes)
        taps = np.expand_dims(taps, [a for a in range(tiles.ndim) if a not in phases])
        if winners is None:
            is_read = taps >= 0
        else:
            is_read = jnp.expand_dims(outputs.slice(winners), phases) == taps.astype(np.int8)
        part = jnp.where(is_read, inputs.slice(tiles), zero)
        parts.append(outputs.embed(jnp.sum(part, phases, dtype=x.dtype), zero))
    return pad(sum(parts[1:], parts[0]), window, [(-low, -high) for low, high in margins], zero)


def _margins(window: Window, ndim: int) -> list[Margin]:
    """With many edges, extra outputs are summed too, so that every shift reads every tile."""
    ranges = [[_tiles_read(dim, shift, (0, 0)) for shift in axis_shifts(dim)] for dim in window]
    if has_few_edges(window, ranges, [tile_count(dim) for dim in window], ndim):
        return [(0, 0)] * len(window)

    def margin(dim: WindowDim) -> Margin:
        first, last = min(axis_shifts(dim)), max(axis_shifts(dim))
        return max(0, last), max(0, tile_count(dim) - first - dim.outputs)

    return list(map(margin, window))


def _tiles_read(dim: WindowDim, shift: int, margin: Margin) -> range:
    low, high = margin
    return range(max(0, shift - low), min(tile_count(dim), dim.outputs + high + shift))


def _outputs_written(tiles: range, shift: int, margin: Margin) -> range:
    offset = margin[0] - shift
    return range(tiles.start + offset, tiles.stop + offset)
