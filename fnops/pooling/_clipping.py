"""Windows cut down to the data, so that padding costs nothing.

A window that is longer than its axis loses the taps that only ever read padding. Neighbouring
windows that each cover the whole axis become one, whose result is then repeated.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.errors import ArgumentError
from fnops.pooling._window import Slide, Window

_MOST_PADDING = 4096  # What a clipped window may span beyond four times its axis.


class Repeat(NamedTuple):
    """This `output` along `axis` stands for itself and `extra` more."""

    axis: int
    output: int
    extra: int


class Clipped(NamedTuple):
    """Pooling by `window`, and then `spread`, is pooling by the original window."""

    window: Window
    repeats: tuple[Repeat, ...]
    original: Window

    def spread(self, y: Array) -> Array:
        for axis, index, extra in self.repeats:
            before, one, after = lax.split(y, (index, 1, y.shape[axis] - index - 1), axis)
            copies = jnp.repeat(one, extra + 1, axis)
            y = lax.concatenate([before, copies, after], axis)
        for slide in self.original:
            if y.shape[slide.axis] != slide.outputs:
                y = lax.slice_in_dim(y, 0, slide.outputs, axis=slide.axis)
        return y


def clipped(window: Window) -> Clipped:
    slides, repeats = [], []
    for slide in map(_without_idle_steps, window):
        if isinstance(slide.length, int) and slide.span > slide.length:
            if slide.dilation == 1:
                slide, repeat = _merged(_with_short_stride(slide))
                repeats += [repeat] if repeat.extra else []
            slide = _without_idle_steps(_trimmed(slide))
            _check_span(slide)
        slides.append(slide)
    return Clipped(tuple(slides), tuple(repeats), window)


def _without_idle_steps(slide: Slide) -> Slide:
    """A lone tap has no use for its dilation, nor a lone window for a stride beyond the axis."""
    if slide.size == 1:
        slide = slide._replace(dilation=1)
    if slide.outputs == 1 and isinstance(slide.length, int):
        slide = slide._replace(stride=min(slide.stride, slide.length))
    return slide


def _with_short_stride(slide: Slide) -> Slide:
    """At a stride beyond the axis, only the first window ends in it, and only the last starts."""
    if slide.stride <= slide.length:
        return slide
    first_stop = min(slide.size - slide.low, slide.length)
    last_start = max((slide.outputs - 1) * slide.stride - slide.low, 0)
    low = (slide.outputs - 1) * slide.length - last_start
    return slide._replace(size=low + first_stop, stride=slide.length, low=low)


def _merged(slide: Slide) -> tuple[Slide, Repeat]:
    """Keeps one of the windows that cover the whole axis."""
    first = max(0, -((slide.size - slide.low - slide.length) // slide.stride))
    last = min(slide.outputs - 1, slide.low // slide.stride)
    extra = max(0, last - first)
    shift = extra * slide.stride
    slide = slide._replace(
        size=slide.size - shift, low=slide.low - shift, outputs=slide.outputs - extra
    )
    return slide, Repeat(slide.axis, first, extra)


def _trimmed(slide: Slide) -> Slide:
    """Drops the taps that lie before the input in every window, and those that lie after it."""
    travel = (slide.outputs - 1) * slide.stride
    first = max(0, -((travel - slide.low) // slide.dilation))
    last = min(slide.size - 1, (slide.low + slide.length - 1) // slide.dilation)
    first = min(first, slide.low // slide.dilation)  # Padding cannot be negative.
    slide = slide._replace(size=last - first + 1, low=slide.low - first * slide.dilation)
    # A dilated window may now have room for more outputs, which XLA's window ops would give.
    return slide._replace(outputs=slide.outputs + max(0, -slide.overhang) // slide.stride)


def _check_span(slide: Slide) -> None:
    """Only a dilated window can still be long."""
    if slide.span > 4 * slide.length + _MOST_PADDING:
        raise ArgumentError(
            f"`window` with its `dilation` spans {slide.span} along axis {slide.axis}, which has "
            f"only {slide.length} entries; use a smaller window or `dilation`, and less `padding`"
        )
