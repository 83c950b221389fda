"""Windows as strided slices, one per tap: the CPU's fast way forward."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jax import Array, lax

from fnops.pooling._window import Slide, Window, per_axis


class Region(NamedTuple):
    """A box of positions: along each axis of the window, a range."""

    window: Window
    ranges: Sequence[range]

    def of(self, x: Array) -> Array:
        """The part of `x` in the box."""
        box = per_axis(self.window, self.ranges, [range(n) for n in x.shape])
        return lax.slice(x, [r.start for r in box], [r.stop for r in box], [r.step for r in box])

    def embed(self, part: Array, fill: np.ndarray) -> Array:
        """Pads values for a box of outputs up to all outputs."""
        pairs = zip(self.window, self.ranges, strict=True)
        pads = [(r.start, slide.outputs - r.stop, 0) for slide, r in pairs]
        return lax.pad(part, fill, per_axis(self.window, pads, [(0, 0, 0)] * part.ndim))


def taps(window: Window) -> Iterator[tuple[int, Region, Region]]:
    """Each tap's row-major number, the inputs that it reads, and the outputs that they go to.

    Padding is left out. Slicing first and padding each slice lets XLA fuse all taps into one loop,
    whereas an input padded once would be written to memory.
    """
    reaches = [[_reach(slide, tap) for tap in range(slide.size)] for slide in window]
    for number, reach in enumerate(itertools.product(*reaches)):
        inputs, outputs = zip(*reach, strict=True)
        if all(outputs):
            yield number, Region(window, inputs), Region(window, outputs)


def reduce_taps(
    x: Array, window: Window, combine: Callable[[Array, Array], Array], identity: np.ndarray
) -> Array:
    """Combines the entries of each window."""
    parts = (outputs.embed(inputs.of(x), identity) for _, inputs, outputs in taps(window))
    return functools.reduce(combine, parts)


def _reach(slide: Slide, tap: int) -> tuple[range, range]:
    offset, stride = tap * slide.dilation - slide.low, slide.stride
    first = max(0, -(offset // stride))
    last = min(slide.outputs - 1, (slide.length - 1 - offset) // stride)
    inputs = range(offset + first * stride, offset + last * stride + 1, stride)
    return inputs, range(first, last + 1)
