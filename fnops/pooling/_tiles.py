"""Windows as shifted tiles: the fast way backward.

Each spatial axis is cut into tiles one stride long, so that position `i` becomes tile
`i // stride` and phase `i % stride`. Output `o` then reads some phases of tile `o + shift`, for a
few shifts. A sum written this way transposes into broadcasts and selects, which fuse into one loop.
Strided slices would transpose into interior padding, and XLA's window ops into a scatter.
"""

import itertools
from collections.abc import Callable, Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.autodiff.remat import remat
from fnops._core.values import masked
from fnops._sharding.reshapes import split_axes
from fnops.pooling._regions import Region, has_few_edges, pad
from fnops.pooling._window import Slide, Window, per_axis


def sum_tiles(x: Array, window: Window, winners: Array | None = None) -> Array:
    """The sum of each window or, given a tap's number for each output, that tap alone."""
    zero, tiles, phases = np.zeros((), x.dtype), split(x, window), phase_axes(window)
    tile_window = _on_tiles(window)
    counts = [_tile_count(slide) for slide in window]

    # With many edges, sum for extra outputs too, so that every shift reads every tile.
    margins = [(0, 0)] * len(window)
    covered = [[_covered(slide, shift, 0, 0) for shift in _shifts(slide)] for slide in window]
    if not has_few_edges(window, covered, counts, x.ndim):
        margins = [
            (max(0, max(_shifts(slide))), max(0, count - min(_shifts(slide)) - slide.outputs))
            for slide, count in zip(window, counts, strict=True)
        ]
        winners = None if winners is None else pad(winners, window, margins, np.array(0, np.int8))
    sizes = [low + s.outputs + high for s, (low, high) in zip(window, margins, strict=True)]

    parts = []
    for shift, numbers in shifts(window):
        steps = list(zip(window, shift, margins, strict=True))
        inputs = [_covered(slide, d, *margin) for slide, d, margin in steps]
        if not all(inputs):
            continue
        moves = zip(inputs, [low - d for _, d, (low, _) in steps], strict=True)
        outputs = Region(window, [range(r.start + by, r.stop + by) for r, by in moves], sizes)
        numbers = np.expand_dims(numbers, [a for a in range(tiles.ndim) if a not in phases])
        if winners is None:
            chosen = numbers >= 0
        else:
            chosen = jnp.expand_dims(outputs.of(winners), phases) == numbers.astype(np.int8)
        part = jnp.where(chosen, Region(tile_window, inputs, counts).of(tiles), zero)
        parts.append(outputs.embed(jnp.sum(part, phases, dtype=x.dtype), zero))
    return pad(sum(parts[1:], parts[0]), window, [(-low, -high) for low, high in margins], zero)


def total_over_shifts(
    term: Callable[[Array, Array], Array], x: Array, per_output: Array, window: Window
) -> Array:
    """For each output, the sum of `term(entry, per_output)` over its window. `term(0, _)` is 0.

    The shifts are a loop, so neither memory nor compile time grows with the window.
    """
    phases, firsts = phase_axes(window), [min(_shifts(slide)) for slide in window]
    tile_window, tiles = _on_tiles(window), padded_tiles(x, window)
    steps = [(np.subtract(shift, firsts), numbers >= 0) for shift, numbers in shifts(window)]

    @remat
    def one_shift(starts: Array | np.ndarray, chosen: Array | np.ndarray) -> Array:
        part = tiles
        for slide, start in zip(tile_window, starts, strict=True):
            part = lax.dynamic_slice_in_dim(part, start, slide.outputs, slide.axis)
        chosen = jnp.expand_dims(chosen, [a for a in range(part.ndim) if a not in phases])
        return jnp.sum(term(masked(chosen, part), jnp.expand_dims(per_output, phases)), phases)

    total = one_shift(*steps[0])
    if len(steps) == 1:
        return total
    rest = tuple(np.stack(column) for column in zip(*steps[1:], strict=True))
    return lax.scan(lambda total, step: (total + one_shift(*step), None), total, rest)[0]


def padded_tiles(x: Array, window: Window) -> Array:
    """`split(x)`, from the first tile that any output reads to the last, with 0 for padding."""
    pads = [(-min(_shifts(s)), max(_shifts(s)) + s.outputs - _tile_count(s)) for s in window]
    return pad(split(x, window), _on_tiles(window), pads, np.zeros((), x.dtype))


def is_tap(slide: Slide) -> np.ndarray:
    """For each shift and each phase, whether the window reads it."""
    return np.stack([_taps_at(slide, shift) >= 0 for shift in _shifts(slide)])


def split(x: Array, window: Window) -> Array:
    """Replaces each spatial axis by a tile axis and a phase axis, filling the last tile with 0."""
    x = pad(x, window, [(0, -s.length % s.stride) for s in window], np.zeros((), x.dtype))
    sizes = per_axis(window, [(_tile_count(s), s.stride) for s in window], [(n,) for n in x.shape])
    return split_axes(x, sizes)


def phase_axes(window: Window) -> tuple[int, ...]:
    """Where `split` puts the phases."""
    return tuple(slide.axis + i + 1 for i, slide in enumerate(window))


def shifts(window: Window) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """Each shift, with the row-major number of the tap that reads each phase, or -1 if none."""
    tables = [{shift: _taps_at(slide, shift) for shift in _shifts(slide)} for slide in window]
    for shift in itertools.product(*tables):
        numbers = np.zeros((), int)
        for slide, table, step in zip(window, tables, shift, strict=True):
            outer, taps = numbers[..., None], table[step]
            numbers = np.where((outer >= 0) & (taps >= 0), outer * slide.size + taps, -1)
        yield shift, numbers


def _on_tiles(window: Window) -> Window:
    """The window, with its axes where `split` puts the tiles."""
    return tuple(slide._replace(axis=slide.axis + i) for i, slide in enumerate(window))


def _tile_count(slide: Slide) -> int:
    return -(-slide.length // slide.stride)


def _covered(slide: Slide, shift: int, low: int, high: int) -> range:
    """The tiles that a shift reads, with `low` and `high` extra outputs."""
    return range(max(0, shift - low), min(_tile_count(slide), slide.outputs + high + shift))


def _shifts(slide: Slide) -> list[int]:
    return sorted({(tap * slide.dilation - slide.low) // slide.stride for tap in range(slide.size)})


def _taps_at(slide: Slide, shift: int) -> np.ndarray:
    offsets = shift * slide.stride + np.arange(slide.stride) + slide.low
    is_read = (offsets >= 0) & (offsets < slide.span) & (offsets % slide.dilation == 0)
    return np.where(is_read, offsets // slide.dilation, -1)
