"""Boxes of positions along the axes of a window, to slice out and to pad back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax import Array, lax

from fnops.pooling._window import Window, pad, per_axis

_MAX_EDGES = 2


class Region(NamedTuple):
    """A box of positions. Along each axis of the window, it is one range out of the full size."""

    window: Window
    ranges: Sequence[range]
    sizes: Sequence[int]

    def slice(self, x: Array) -> Array:
        """The part of `x` in the box."""
        bounds = [(r.start, r.stop, r.step) for r in self.ranges]
        box = per_axis(self.window, bounds, [(0, n, 1) for n in x.shape])
        starts, stops, steps = zip(*box, strict=True)
        return lax.slice(x, starts, stops, steps)

    def embed(self, part: Array, fill: np.ndarray) -> Array:
        """Pads the values in the box up to the full sizes."""
        pads = [(r.start, n - r.stop) for r, n in zip(self.ranges, self.sizes, strict=True)]
        return pad(part, self.window, pads, fill)


def has_few_edges(
    window: Window, ranges: Sequence[Sequence[range]], sizes: Sequence[int], ndim: int
) -> bool:
    """Whether slices that cover these ranges of each axis are best padded one by one.

    That needs no padded copy of the whole array, but puts a branch in the loop for each distinct
    edge. The loop stays vectorized only with a few, and with none along the innermost axis.
    """
    edges = {
        (dim.axis, edge)
        for dim, axis_ranges, size in zip(window, ranges, sizes, strict=True)
        for covered in axis_ranges
        for edge in (covered.start, covered.stop)
        if covered and 0 < edge < size
    }
    return len(edges) <= _MAX_EDGES and all(axis < ndim - 1 for axis, _ in edges)
