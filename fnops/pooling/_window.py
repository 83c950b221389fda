"""The geometry of a pooling window: from the user's arguments to positions along each axis."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fnops._core.arguments import below_limit, one_axis, option
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.integers import SIZE_LIMIT
from fnops._core.memory import check_fits, host_bytes
from fnops._core.shapes import is_larger

Sizes = int | Sequence[int]
Padding = str | int | Sequence[int | Sequence[int]]

WINDOW_OPTIONS = ("window", "strides", "padding", "dilation", "ceil_mode", "channel_axis")
_TABLE_BYTES = 64  # What the host's tables take for each output along an axis.


class Slide(NamedTuple):
    """How a window moves along one array axis.

    Tap `t` of output `o` reads position `o * stride + t * dilation - low`, which is padding if it
    lies outside `range(length)`.
    """

    axis: int
    length: int
    size: int
    stride: int
    dilation: int
    low: int
    high: int
    outputs: int

    @property
    def span(self) -> int:
        """The distance from the first tap to the last, inclusive."""
        return (self.size - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input. Ceil mode takes it beyond `high`."""
        return (self.outputs - 1) * self.stride + self.span - self.low - self.length

    def counts(self, include_padding: bool = False) -> np.ndarray:
        """For each output, how many taps read the input, or else the input or its padding."""
        begin, end = (-self.low, self.length + self.high) if include_padding else (0, self.length)
        is_huge = max(self.span, self.stride, self.dilation, abs(self.low), self.high) >= 2**60
        starts = np.arange(self.outputs, dtype=object if is_huge else int) * self.stride - self.low
        first = np.maximum(0, -((starts - begin) // self.dilation))
        last = np.minimum(self.size - 1, (end - 1 - starts) // self.dilation)
        return np.maximum(0, last - first + 1)


Window = tuple[Slide, ...]


def tap_count(window: Window) -> int:
    return math.prod(slide.size for slide in window)


def per_axis(window: Window, values: Sequence[Any], others: Sequence[Any]) -> tuple[Any, ...]:
    """One entry per array axis: from `values` on the window's axes, else from `others`."""
    chosen = {slide.axis: value for slide, value in zip(window, values, strict=True)}
    return tuple(chosen.get(axis, other) for axis, other in enumerate(others))


def spatial_axes(
    name: str, sizes: Any, shape: Sequence[int], channel_axis: int | None
) -> tuple[int, ...]:
    """The axes of `shape` that take the `sizes` in the result. Those are the argument `name`."""
    axes = _last_axes(name, sizes, shape, channel_axis)
    _check_outputs(f"`{name}` is {sizes}", below_limit(name, sizes), [shape[a] for a in axes])
    return axes


def _check_outputs(origin: str, outputs: Sequence[int], lengths: Sequence[int]) -> None:
    """Bounds a result that is larger than its input."""
    if not all(isinstance(n, int) for n in lengths) or math.prod(outputs) <= math.prod(lengths):
        return
    if math.prod(outputs) >= SIZE_LIMIT:
        raise ArgumentError(
            f"{origin}, which makes {math.prod(outputs)} positions; "
            "sizes and counts must be below 2**31"
        )
    what = f"{origin}, and indexing that"
    check_fits(what, _TABLE_BYTES * max(outputs), host_bytes(), "ask for fewer outputs")


def _last_axes(
    name: str, sizes: Any, shape: Sequence[int], channel_axis: int | None
) -> tuple[int, ...]:
    """The last `len(sizes)` axes other than the channel axis. `sizes` is the argument `name`."""
    if isinstance(sizes, int):
        raise ArgumentTypeError(
            f"`{name}` needs one entry per spatial axis, got {sizes}; "
            f"write ({sizes}, {sizes}) for images or ({sizes},) for sequences"
        )
    if not isinstance(sizes, tuple) or not sizes:
        raise ArgumentTypeError(f"`{name}` must be a tuple of ints such as (2, 2), got {sizes!r}")
    _positive_ints(name, sizes, len(sizes))
    channel = None if channel_axis is None else one_axis("channel_axis", channel_axis, shape)
    axes = [axis for axis in range(len(shape)) if axis != channel]
    if len(axes) < len(sizes):
        raise ArgumentError(
            f"`{name}` {sizes} needs {len(sizes)} spatial axes, but shape {tuple(shape)} with "
            f"`channel_axis={channel_axis}` has {len(axes)}; list spatial sizes only, "
            "and pass `channel_axis=None` if there are no channels"
        )
    axes = axes[-len(sizes) :]
    if any(is_larger(shape[axis], SIZE_LIMIT - 1) for axis in axes):
        raise ArgumentError(
            f"`{name}` applies to an input of shape {tuple(shape)}, whose spatial sizes must be "
            "below 2**31"
        )
    return tuple(axes)


def resolve_window(
    shape: Sequence[int],
    window: Sequence[int],
    strides: Sizes | None,
    padding: Padding,
    dilation: Sizes,
    ceil_mode: bool,
    channel_axis: int | None,
) -> Window:
    """Checks a pooling op's arguments against the shape of its input."""
    axes = _last_axes("window", window, shape, channel_axis)
    strides = _positive_ints("strides", window if strides is None else strides, len(axes))
    dilations = _positive_ints("dilation", dilation, len(axes))
    unpadded = [
        Slide(axis, shape[axis], *steps, low=0, high=0, outputs=0)
        for axis, *steps in zip(axes, window, strides, dilations, strict=True)
    ]
    slides = tuple(
        _with_outputs(slide._replace(low=low, high=high), ceil_mode)
        for slide, (low, high) in zip(unpadded, _pads(padding, unpadded), strict=True)
    )
    for slide in slides:
        if slide.outputs > 1:  # A lone window may be of any size, as it is only ever the axis.
            below_limit("window", slide.size)
            below_limit("strides", slide.stride)
            below_limit("padding", () if isinstance(padding, str) else (slide.low, slide.high))
        _check_no_window_is_empty(slide)
    outputs, lengths = [s.outputs for s in slides], [s.length for s in slides]
    _check_outputs(f"`padding` is {padding!r}", outputs, lengths)
    return slides


def _positive_ints(name: str, value: Any, rank: int) -> tuple[int, ...]:
    values = value if isinstance(value, tuple) else (value,) * rank
    if len(values) != rank:
        raise ArgumentError(
            f"`{name}` {value} has {len(values)} entries for {rank} spatial axes; "
            f"pass {rank}, or one int"
        )
    if not all(isinstance(v, int) and v >= 1 for v in values):
        raise ArgumentError(f"`{name}` is {value!r}; pass ints of at least 1")
    return values


def _pads(padding: Any, slides: Sequence[Slide]) -> list[tuple[int, int]]:
    if isinstance(padding, str):
        if option("padding", padding, ("VALID", "SAME")) == "VALID":
            return [(0, 0)] * len(slides)
        totals = [max(0, s.span - 1 - (s.length - 1) % s.stride) for s in slides]
        return [(total // 2, total - total // 2) for total in totals]
    entries = padding if isinstance(padding, tuple) else (padding,) * len(slides)
    pairs = [entry if isinstance(entry, tuple) else (entry, entry) for entry in entries]
    if len(pairs) != len(slides) or not all(
        len(pair) == 2 and all(isinstance(n, int) and n >= 0 for n in pair) for pair in pairs
    ):
        raise ArgumentError(
            f'`padding` is {padding!r}; pass "VALID", "SAME", an int of at least 0, or one such '
            f"int or (low, high) pair for each of the {len(slides)} spatial axes"
        )
    return pairs


def _with_outputs(slide: Slide, ceil_mode: bool) -> Slide:
    padded = slide.low + slide.length + slide.high
    outputs = (padded - slide.span) // slide.stride + 1
    if ceil_mode:  # PyTorch's rule: round up, but start no window beyond the input.
        outputs = -((slide.span - padded) // slide.stride) + 1
        outputs -= (outputs - 1) * slide.stride >= slide.low + slide.length
    if outputs < 1:
        raise ArgumentError(
            f"`window` spans {slide.span} along axis {slide.axis}, which has only {padded} entries "
            f"with its padding; use a smaller window{' or `dilation`,' * (slide.dilation > 1)} "
            "or more `padding`, or check `channel_axis`"
        )
    return slide._replace(outputs=outputs)


def _check_no_window_is_empty(slide: Slide) -> None:
    # Between the first and the last, only taps that step over the whole axis can miss it. If
    # more windows than it has entries all meet it, two do so alike, and the pattern repeats.
    leading = min(slide.outputs, slide.length + 1) if slide.dilation > slide.length else 1
    last = slide._replace(low=slide.low - (slide.outputs - 1) * slide.stride, outputs=1)
    if not (slide._replace(outputs=leading).counts().all() and last.counts().all()):
        raise ArgumentError(
            f"`padding` ({slide.low}, {slide.high}) leaves a window of size {slide.size} along "
            f"axis {slide.axis} with no element of the input; use less padding"
            + (" or `dilation`" if slide.dilation > 1 else "")
        )
