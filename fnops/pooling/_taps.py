"""Windows as strided slices, one per tap: the CPU's fast way forward."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.compiler import stored
from fnops.pooling._native import lowest
from fnops.pooling._regions import Region, has_few_edges, pad
from fnops.pooling._window import Slide, Window, per_axis, tap_count


def reduce_taps(
    x: Array, window: Window, combine: Callable[[Array, Array], Array], identity: np.ndarray
) -> Array:
    """Combines the entries of each window."""
    parts = (outputs.embed(tap, identity) for _, tap, outputs in _taps(x, window, identity))
    return functools.reduce(combine, parts)


def winning_taps(x: Array, y: Array, window: Window) -> Array:
    """The row-major number of the first tap that holds each maximum `y`, as int8."""
    none, candidates = np.array(tap_count(window), np.int8), []
    for number, tap, outputs in _taps(x, window, lowest(x.dtype)):
        wins = (tap == outputs.of(y)) | (tap != tap)
        for slide, index, shown in zip(
            window, _unravel(number, window), outputs.ranges, strict=True
        ):
            real = _reach(slide, index)
            if real != shown:  # The tap holds padding, which ties with a maximum of -inf.
                shape = per_axis((slide,), [slide.outputs], [1] * x.ndim)
                position = lax.broadcasted_iota(jnp.int32, shape, slide.axis)
                wins &= (position >= real.start) & (position < real.stop)
        candidates.append(outputs.embed(jnp.where(wins, np.int8(number), none), none))
    return stored(functools.reduce(lax.min, candidates))


def take_taps(labels: Array, winners: Array, window: Window) -> Array:
    """From integers of at least 0, the entry of each window that `winners` numbers."""
    zero = np.zeros((), labels.dtype)
    parts = (
        outputs.embed(jnp.where(outputs.of(winners) == number, tap, zero), zero)
        for number, tap, outputs in _taps(labels, window, zero)
    )
    return functools.reduce(lax.max, parts)


def _taps(x: Array, window: Window, fill: np.ndarray) -> Iterator[tuple[int, Array, Region]]:
    """Each tap's row-major number, the inputs that it reads, and the outputs that they go to."""
    reaches = [[_reach(slide, tap) for tap in range(slide.size)] for slide in window]
    used = [[tap for tap, reach in enumerate(axis) if reach] for axis in reaches]
    lows, sizes = [slide.low for slide in window], [slide.outputs for slide in window]
    if not has_few_edges(window, reaches, sizes, x.ndim):
        x = pad(x, window, [(slide.low, max(0, slide.overhang)) for slide in window], fill)
        lows, reaches = [0] * len(window), [[range(s.outputs)] * s.size for s in window]
    for index in itertools.product(*used):
        outputs = [axis[tap] for axis, tap in zip(reaches, index, strict=True)]
        inputs = list(map(_inputs, window, index, lows, outputs))
        number = int(np.ravel_multi_index(index, [slide.size for slide in window]))
        yield number, Region(window, inputs, ()).of(x), Region(window, outputs, sizes)


def _unravel(number: int, window: Window) -> Sequence[int]:
    return [int(i) for i in np.unravel_index(number, [slide.size for slide in window])]


def _reach(slide: Slide, tap: int) -> range:
    """The outputs for which a tap reads the input and not its padding."""
    offset = tap * slide.dilation - slide.low
    stop = min(slide.outputs, (slide.length - 1 - offset) // slide.stride + 1)
    return range(max(0, -(offset // slide.stride)), stop)


def _inputs(slide: Slide, tap: int, low: int, outputs: range) -> range:
    first = outputs.start * slide.stride + tap * slide.dilation - low
    return range(first, first + (len(outputs) - 1) * slide.stride + 1, slide.stride)
