"""Windows as shifted tiles: the polyphase form, whose gradients are cheap.

Each spatial axis is cut into tiles one stride long, so that position `i` becomes tile
`i // stride` and phase `i % stride`. Output `o` then reads some phases of tile `o + shift`, for a
few shifts. A sum written this way transposes into broadcasts and selects, which fuse into one loop.
Strided slices would transpose into interior padding, and XLA's window ops into a scatter.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from jax import Array

from fnops._sharding.reshapes import split_axes
from fnops.pooling._window import Window, WindowDim, pad, per_axis


def split_into_tiles(x: Array, window: Window) -> Array:
    """Replaces each spatial axis by a tile axis and a phase axis, filling the last tile with 0."""
    x = pad(x, window, [(0, -dim.length % dim.stride) for dim in window], np.zeros((), x.dtype))
    tiled = [(tile_count(dim), dim.stride) for dim in window]
    return split_axes(x, per_axis(window, tiled, [(n,) for n in x.shape]))


def padded_tiles(x: Array, window: Window) -> Array:
    """The tiles from the first that any output reads to the last, with 0 for padding."""
    pads = [
        (-min(axis_shifts(dim)), max(axis_shifts(dim)) + dim.outputs - tile_count(dim))
        for dim in window
    ]
    return pad(split_into_tiles(x, window), tile_window(window), pads, np.zeros((), x.dtype))


def tile_count(dim: WindowDim) -> int:
    return -(-dim.length // dim.stride)


def tile_window(window: Window) -> Window:
    """The window, with its axes where `split_into_tiles` puts the tiles."""
    return tuple(dim._replace(axis=dim.axis + i) for i, dim in enumerate(window))


def phase_axes(window: Window) -> tuple[int, ...]:
    """The axes where `split_into_tiles` puts the phases."""
    return tuple(dim.axis + 1 for dim in tile_window(window))


def as_single_tile(dim: WindowDim) -> WindowDim:
    """With one output the stride is free to choose. One tile for the whole axis is cheapest."""
    return dim._replace(stride=max(dim.span, dim.length)) if dim.outputs == 1 else dim


def shifts(window: Window) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """Each shift, with the row-major number of the tap that reads each phase, or -1 if none."""
    tables = [{shift: _taps_at(dim, shift) for shift in axis_shifts(dim)} for dim in window]
    for shift in itertools.product(*tables):
        numbers = np.zeros((), int)
        for dim, table, axis_shift in zip(window, tables, shift, strict=True):
            outer, taps = numbers[..., None], table[axis_shift]
            numbers = np.where((outer >= 0) & (taps >= 0), outer * dim.size + taps, -1)
        yield shift, numbers


def axis_shifts(dim: WindowDim) -> list[int]:
    """The shifts along one axis that hold a tap."""
    return sorted({(tap * dim.dilation - dim.low) // dim.stride for tap in range(dim.size)})


def tap_mask(dim: WindowDim) -> np.ndarray:
    """For each shift and each phase, whether the window reads it."""
    return np.stack([_taps_at(dim, shift) >= 0 for shift in axis_shifts(dim)])


def _taps_at(dim: WindowDim, shift: int) -> np.ndarray:
    """For each phase, the tap that reads it at this shift, or -1 if none does."""
    offsets = shift * dim.stride + np.arange(dim.stride) + dim.low
    is_read = (offsets >= 0) & (offsets < dim.span) & (offsets % dim.dilation == 0)
    return np.where(is_read, offsets // dim.dilation, -1)
