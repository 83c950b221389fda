"""Windows as shifted tiles: the CPU's fast way backward.

Each spatial axis is cut into tiles one stride long, so that position `i` becomes tile
`i // stride` and phase `i % stride`. Output `o` then reads some phases of tile `o + shift`, for a
few shifts. A sum written this way transposes into broadcasts and selects, which fuse into one loop.
Strided slices would transpose into interior padding, and XLA's window ops into a scatter.
"""

import itertools
import math
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops.pooling._taps import Region
from fnops.pooling._window import Slide, Window, per_axis, tap_count


def tap_dtype(window: Window) -> np.dtype:
    """The narrowest integer that holds every tap's number, their count and -1."""
    return np.dtype(np.int8 if tap_count(window) < 128 else np.int32)


def shift_count(window: Window) -> int:
    return math.prod(len(_shifts(slide)) for slide in window)


def sum_tiles(x: Array, window: Window, winners: Array | None = None) -> Array:
    """The sum of each window or, given a tap's number for each output, that tap alone."""
    tiles = split(x, window)
    tile_window = tuple(slide._replace(axis=slide.axis + i) for i, slide in enumerate(window))
    phases = phase_axes(window)
    zero, parts = np.zeros((), x.dtype), []
    for shift, numbers in shifts(window):
        outputs = [
            range(max(0, -d), min(slide.outputs, _tile_count(slide) - d))
            for slide, d in zip(window, shift, strict=True)
        ]
        if not all(outputs):
            continue
        inputs = [range(r.start + d, r.stop + d) for r, d in zip(outputs, shift, strict=True)]
        region = Region(window, outputs)
        numbers = np.expand_dims(numbers, [a for a in range(tiles.ndim) if a not in phases])
        if winners is None:
            chosen = numbers >= 0
        else:
            chosen = jnp.expand_dims(region.of(winners), phases) == numbers
        part = jnp.where(chosen, Region(tile_window, inputs).of(tiles), zero)
        parts.append(region.embed(jnp.sum(part, phases, dtype=x.dtype), zero))
    return sum(parts[1:], parts[0])


def split(x: Array, window: Window) -> Array:
    """Replaces each spatial axis by a tile axis and a phase axis, filling the last tile with 0."""
    pads = [(0, _tile_count(s) * s.stride - s.length, 0) for s in window]
    x = lax.pad(x, np.zeros((), x.dtype), per_axis(window, pads, [(0, 0, 0)] * x.ndim))
    sizes = per_axis(window, [(_tile_count(s), s.stride) for s in window], [(n,) for n in x.shape])
    return x.reshape(*itertools.chain(*sizes))


def phase_axes(window: Window) -> tuple[int, ...]:
    """Where `split` puts the phases."""
    return tuple(slide.axis + i + 1 for i, slide in enumerate(window))


def shifts(window: Window) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """Each shift, with the row-major number of the tap that reads each phase, or -1 if none."""
    for shift in itertools.product(*map(_shifts, window)):
        taps = np.meshgrid(*map(_taps_at, window, shift), indexing="ij")
        numbers = np.ravel_multi_index(taps, [slide.size for slide in window], mode="clip")
        yield shift, np.where(np.min(taps, axis=0) >= 0, numbers, -1).astype(tap_dtype(window))


def _tile_count(slide: Slide) -> int:
    return -(-slide.length // slide.stride)


def _shifts(slide: Slide) -> list[int]:
    return sorted({(tap * slide.dilation - slide.low) // slide.stride for tap in range(slide.size)})


def _taps_at(slide: Slide, shift: int) -> np.ndarray:
    offsets = shift * slide.stride + np.arange(slide.stride) + slide.low
    is_tap = (offsets >= 0) & (offsets < slide.span) & (offsets % slide.dilation == 0)
    return np.where(is_tap, offsets // slide.dilation, -1)
