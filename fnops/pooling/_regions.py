"""Slicing and padding along the axes of a window."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax import Array, lax

from fnops.pooling._window import Window, per_axis

MAX_EDGES = 2


class Region(NamedTuple):
    """A box of positions: along each axis of the window, a range within a size."""

    window: Window
    ranges: Sequence[range]
    sizes: Sequence[int]

    def of(self, x: Array) -> Array:
        """The part of `x` in the box."""
        bounds = [(r.start, r.stop, r.step) for r in self.ranges]
        box = per_axis(self.window, bounds, [(0, n, 1) for n in x.shape])
        starts, stops, steps = zip(*box, strict=True)
        return lax.slice(x, starts, stops, steps)

    def embed(self, part: Array, fill: np.ndarray) -> Array:
        """Pads the values in the box up to the full sizes."""
        pads = [(r.start, n - r.stop) for r, n in zip(self.ranges, self.sizes, strict=True)]
        return pad(part, self.window, pads, fill)


def pad(x: Array, window: Window, pads: Sequence[tuple[int, int]], fill: np.ndarray) -> Array:
    """Pads the window's axes by `(low, high)` each. A negative amount crops."""
    if not any(map(any, pads)):
        return x
    return lax.pad(x, fill, per_axis(window, [(*pair, 0) for pair in pads], [(0, 0, 0)] * x.ndim))


def has_few_edges(
    window: Window, ranges: Sequence[Sequence[range]], sizes: Sequence[int], ndim: int
) -> bool:
    """Whether slices that cover these ranges of each axis are best padded one by one.

    That needs no padded copy of the whole array, but puts a branch in the loop for each distinct
    edge. The loop stays vectorized only with a few, and with none along the innermost axis.
    """
    edges = {
        (slide.axis, edge)
        for slide, axis, size in zip(window, ranges, sizes, strict=True)
        for covered in axis
        for edge in (covered.start, covered.stop)
        if covered and 0 < edge < size
    }
    return len(edges) <= MAX_EDGES and all(axis < ndim - 1 for axis, _ in edges)
