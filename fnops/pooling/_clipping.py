"""Windows cut down to the data, so that padding costs nothing.

A window that is longer than its axis loses the taps that only ever read padding. Neighbouring
windows that each cover the whole axis become one, whose result is then repeated.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.errors import ArgumentError
from fnops.pooling._window import Window, WindowDim

_MAX_EXTRA_SPAN = 4096  # A clipped window may span four times its axis, and this much more.


class Repeat(NamedTuple):
    """The `output` at this index along `axis` is followed by `extra` copies of itself."""

    axis: int
    output: int
    extra: int


class ClippedWindow(NamedTuple):
    """Pooling by `window` and then calling `expand` equals pooling by the `original` window."""

    window: Window
    repeats: tuple[Repeat, ...]
    original: Window

    def expand(self, y: Array) -> Array:
        """Repeats the merged outputs, and drops any that the original window lacks."""
        for axis, index, extra in self.repeats:
            before, one, after = lax.split(y, (index, 1, y.shape[axis] - index - 1), axis)
            copies = jnp.repeat(one, extra + 1, axis)
            y = lax.concatenate([before, copies, after], axis)
        for dim in self.original:
            if y.shape[dim.axis] != dim.outputs:
                y = lax.slice_in_dim(y, 0, dim.outputs, axis=dim.axis)
        return y


def clip_window(window: Window) -> ClippedWindow:
    """The same pooling by a smaller window. One that fits in its axis keeps its taps."""
    dims, repeats = [], []
    for dim in map(_drop_unused_steps, window):
        if isinstance(dim.length, int) and dim.span > dim.length:
            if dim.dilation == 1:
                dim, repeat = _merge_full_windows(_shorten_stride(dim))
                repeats += [repeat] if repeat.extra else []
            dim = _drop_unused_steps(_trim_padding_taps(dim))
            _check_span(dim)
        dims.append(dim)
    return ClippedWindow(tuple(dims), tuple(repeats), window)


def _drop_unused_steps(dim: WindowDim) -> WindowDim:
    """A single tap needs no dilation, and a single window needs no stride beyond the axis."""
    if dim.size == 1:
        dim = dim._replace(dilation=1)
    if dim.outputs == 1 and isinstance(dim.length, int):
        dim = dim._replace(stride=min(dim.stride, dim.length))
    return dim


def _shorten_stride(dim: WindowDim) -> WindowDim:
    """Cuts a stride that is longer than the axis down to the axis.

    At such a stride only the first window can end inside the axis, and only the last can start
    inside it. All the others cover it whole.
    """
    if dim.stride <= dim.length:
        return dim
    first_stop = min(dim.size - dim.low, dim.length)
    last_start = max((dim.outputs - 1) * dim.stride - dim.low, 0)
    low = (dim.outputs - 1) * dim.length - last_start
    return dim._replace(size=low + first_stop, stride=dim.length, low=low)


def _merge_full_windows(dim: WindowDim) -> tuple[WindowDim, Repeat]:
    """Keeps one of the windows that cover the whole axis."""
    first = max(0, -((dim.size - dim.low - dim.length) // dim.stride))
    last = min(dim.outputs - 1, dim.low // dim.stride)
    extra = max(0, last - first)
    shift = extra * dim.stride
    dim = dim._replace(size=dim.size - shift, low=dim.low - shift, outputs=dim.outputs - extra)
    return dim, Repeat(dim.axis, first, extra)


def _trim_padding_taps(dim: WindowDim) -> WindowDim:
    """Drops the taps that lie before the input in every window, and those that lie after it."""
    travel = (dim.outputs - 1) * dim.stride
    first = max(0, -((travel - dim.low) // dim.dilation))
    last = min(dim.size - 1, (dim.low + dim.length - 1) // dim.dilation)
    first = min(first, dim.low // dim.dilation)  # Padding cannot be negative.
    dim = dim._replace(size=last - first + 1, low=dim.low - first * dim.dilation)
    # A dilated window may now have room for more outputs, which XLA's window ops would give.
    return dim._replace(outputs=dim.outputs + max(0, -dim.overhang) // dim.stride)


def _check_span(dim: WindowDim) -> None:
    """Refuses a window that is still mostly padding. Only a dilated one can be."""
    if dim.span > 4 * dim.length + _MAX_EXTRA_SPAN:
        raise ArgumentError(
            f"`window` with its `dilation` spans {dim.span} along axis {dim.axis}, which has "
            f"only {dim.length} entries; use a smaller window or `dilation`, and less `padding`"
        )
