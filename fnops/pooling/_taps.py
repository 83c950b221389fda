"""Windows as strided slices, one per tap: the fast way forward."""

import functools
import itertools
from collections.abc import Callable, Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._tuning.hints import materialize
from fnops.pooling._reference import lowest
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
        wins = lax.bitwise_or(lax.eq(tap, outputs.of(y)), lax.ne(tap, tap))
        candidates.append(outputs.embed(jnp.where(wins, np.int8(number), none), none))
    winners = functools.reduce(lax.min, candidates)
    if any(slide.low > 0 for slide in window):
        # Padding ties only with the lowest maximum. So then does every tap: take the first real.
        first = np.zeros((), np.int8)
        for slide in window:
            skipped = -((np.arange(slide.outputs) * slide.stride - slide.low) // slide.dilation)
            skipped = np.maximum(skipped, 0).astype(np.int8)
            first = first * slide.size + jnp.asarray(skipped.reshape(_along(slide, y.ndim)))
        winners = jnp.where(y == lowest(y.dtype), first, winners)
    return materialize(winners)


def tap_positions(winners: Array, window: Window) -> Array:
    """The row-major positions in the input that the numbered taps read."""
    numbers, flat, step = winners.astype(jnp.int32), jnp.zeros((), jnp.int32), 1
    for slide in reversed(window):
        numbers, tap = jnp.divmod(numbers, slide.size)
        outputs = lax.broadcasted_iota(jnp.int32, _along(slide, winners.ndim), slide.axis)
        flat += (outputs * slide.stride - slide.low + tap * slide.dilation) * step
        step *= slide.length
    return flat


def _along(slide: Slide, ndim: int) -> tuple[int, ...]:
    """The shape of one value per output along the slide's axis."""
    return per_axis((slide,), [slide.outputs], [1] * ndim)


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


def _reach(slide: Slide, tap: int) -> range:
    """The outputs for which a tap reads the input and not its padding."""
    offset = tap * slide.dilation - slide.low
    stop = min(slide.outputs, (slide.length - 1 - offset) // slide.stride + 1)
    return range(max(0, -(offset // slide.stride)), stop)


def _inputs(slide: Slide, tap: int, low: int, outputs: range) -> range:
    first = outputs.start * slide.stride + tap * slide.dilation - low
    return range(first, first + (len(outputs) - 1) * slide.stride + 1, slide.stride)
