"""Windows as strided slices, one for each tap. The forward pass is then one fused loop."""

import functools
import itertools
from collections.abc import Callable, Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._tuning.hints import materialize
from fnops.pooling._cpu.regions import Region, has_few_edges
from fnops.pooling._window import Window, WindowDim, lowest, pad, tap_count


def reduce_taps(
    x: Array, window: Window, combine: Callable[[Array, Array], Array], identity: np.ndarray
) -> Array:
    """Combines the entries of each window."""
    parts = (outputs.embed(tap, identity) for _, tap, outputs in _taps(x, window, identity))
    return functools.reduce(combine, parts)


def winning_taps(x: Array, y: Array, window: Window) -> Array:
    """The row-major number of the first tap that holds each maximum `y`, as int8."""
    no_tap, candidates = np.array(tap_count(window), np.int8), []
    for number, tap, outputs in _taps(x, window, lowest(x.dtype)):
        wins = lax.bitwise_or(lax.eq(tap, outputs.slice(y)), lax.ne(tap, tap))
        candidates.append(outputs.embed(jnp.where(wins, np.int8(number), no_tap), no_tap))
    winners = functools.reduce(lax.min, candidates)
    if any(dim.low > 0 for dim in window):
        # Padding ties only with a maximum that is the lowest value, and then every tap ties.
        first_real = _first_real_taps(window, y.ndim)
        winners = jnp.where(y == lowest(y.dtype), first_real, winners)
    return materialize(winners)


def _first_real_taps(window: Window, ndim: int) -> Array | np.ndarray:
    """For each output, the row-major number of its first tap that is not padding."""
    first = np.zeros((), np.int8)
    for dim in window:
        skipped = -((np.arange(dim.outputs) * dim.stride - dim.low) // dim.dilation)
        skipped = np.maximum(skipped, 0).astype(np.int8)
        first = first * dim.size + jnp.asarray(skipped.reshape(dim.shape(dim.outputs, ndim)))
    return first


def tap_flat_indices(winners: Array, window: Window) -> Array:
    """For each output, the row-major index in the input that its winning tap reads."""
    numbers, flat, axis_step = winners.astype(jnp.int32), jnp.zeros((), jnp.int32), 1
    for dim in reversed(window):
        numbers, tap = jnp.divmod(numbers, dim.size)
        outputs = lax.broadcasted_iota(jnp.int32, dim.shape(dim.outputs, winners.ndim), dim.axis)
        flat += (outputs * dim.stride - dim.low + tap * dim.dilation) * axis_step
        axis_step *= dim.length
    return flat


def _taps(x: Array, window: Window, fill: np.ndarray) -> Iterator[tuple[int, Array, Region]]:
    """Each tap's row-major number, the inputs that it reads, and the outputs that they go to."""
    valid = [[_valid_outputs(dim, tap) for tap in range(dim.size)] for dim in window]
    used = [[tap for tap, outputs in enumerate(axis) if outputs] for axis in valid]
    lows, sizes = [dim.low for dim in window], [dim.outputs for dim in window]
    if not has_few_edges(window, valid, sizes, x.ndim):
        x = pad(x, window, [(dim.low, max(0, dim.overhang)) for dim in window], fill)
        lows, valid = [0] * len(window), [[range(dim.outputs)] * dim.size for dim in window]
    for index in itertools.product(*used):
        outputs = [axis[tap] for axis, tap in zip(valid, index, strict=True)]
        inputs = list(map(_input_range, window, index, lows, outputs))
        number = int(np.ravel_multi_index(index, [dim.size for dim in window]))
        yield number, Region(window, inputs, ()).slice(x), Region(window, outputs, sizes)


def _valid_outputs(dim: WindowDim, tap: int) -> range:
    """The outputs for which a tap reads the input and not its padding."""
    offset = tap * dim.dilation - dim.low
    stop = min(dim.outputs, (dim.length - 1 - offset) // dim.stride + 1)
    return range(max(0, -(offset // dim.stride)), stop)


def _input_range(dim: WindowDim, tap: int, low: int, outputs: range) -> range:
    """The positions that a tap reads for these outputs, given `low` padding still to skip."""
    first = outputs.start * dim.stride + tap * dim.dilation - low
    return range(first, first + (len(outputs) - 1) * dim.stride + 1, dim.stride)
