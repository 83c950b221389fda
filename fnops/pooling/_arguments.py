"""From the arguments of a pooling op to its `Window`, with every check on them."""

import math
from collections.abc import Sequence
from typing import Any

from fnops._core.arguments import below_limit, one_axis, option
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.integers import SIZE_LIMIT
from fnops._core.memory import check_fits, host_bytes
from fnops._core.shapes import is_larger
from fnops.pooling._window import Window, WindowDim

Sizes = int | Sequence[int]
Padding = str | int | Sequence[int | Sequence[int]]

WINDOW_OPTIONS = ("window", "strides", "padding", "dilation", "ceil_mode", "channel_axis")
_TABLE_BYTES = 64  # The memory that index tables take on the host, for each output along an axis.


def resolve_window(
    shape: Sequence[int],
    window: Sequence[int],
    strides: Sizes | None,
    padding: Padding,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    channel_axis: int | None = -1,
) -> Window:
    """Checks a pooling op's arguments against the shape of its input."""
    axes = _last_axes("window", window, shape, channel_axis)
    strides = _positive_ints("strides", window if strides is None else strides, len(axes))
    dilations = _positive_ints("dilation", dilation, len(axes))
    unpadded = [
        WindowDim(axis, shape[axis], *steps, low=0, high=0, outputs=0)
        for axis, *steps in zip(axes, window, strides, dilations, strict=True)
    ]
    dims = tuple(
        _with_outputs(dim._replace(low=low, high=high), ceil_mode)
        for dim, (low, high) in zip(unpadded, _pads(padding, unpadded), strict=True)
    )
    for dim in dims:
        if dim.outputs > 1:  # A single window may have any size, since it is clipped to the axis.
            below_limit("window", dim.size)
            below_limit("strides", dim.stride)
            below_limit("padding", () if isinstance(padding, str) else (dim.low, dim.high))
        _check_no_window_is_empty(dim)
    outputs, lengths = [dim.outputs for dim in dims], [dim.length for dim in dims]
    _check_outputs(f"`padding` is {padding!r}", outputs, lengths)
    return dims


def spatial_axes(
    name: str, sizes: Any, shape: Sequence[int], channel_axis: int | None
) -> tuple[int, ...]:
    """The axes of `shape` that will have the `sizes` in the result. `name` is their argument's."""
    axes = _last_axes(name, sizes, shape, channel_axis)
    _check_outputs(f"`{name}` is {sizes}", below_limit(name, sizes), [shape[a] for a in axes])
    return axes


def _check_outputs(origin: str, outputs: Sequence[int], lengths: Sequence[int]) -> None:
    """Refuses a result that is larger than its input, and too large to index."""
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


def _pads(padding: Any, dims: Sequence[WindowDim]) -> list[tuple[int, int]]:
    """The `(low, high)` padding of each spatial axis."""
    if isinstance(padding, str):
        if option("padding", padding, ("VALID", "SAME")) == "VALID":
            return [(0, 0)] * len(dims)
        totals = [max(0, dim.span - 1 - (dim.length - 1) % dim.stride) for dim in dims]
        return [(total // 2, total - total // 2) for total in totals]
    entries = padding if isinstance(padding, tuple) else (padding,) * len(dims)
    pairs = [entry if isinstance(entry, tuple) else (entry, entry) for entry in entries]
    if len(pairs) != len(dims) or not all(
        len(pair) == 2 and all(isinstance(n, int) and n >= 0 for n in pair) for pair in pairs
    ):
        raise ArgumentError(
            f'`padding` is {padding!r}; pass "VALID", "SAME", an int of at least 0, or one such '
            f"int or (low, high) pair for each of the {len(dims)} spatial axes"
        )
    return pairs


def _with_outputs(dim: WindowDim, ceil_mode: bool) -> WindowDim:
    padded = dim.low + dim.length + dim.high
    outputs = (padded - dim.span) // dim.stride + 1
    if ceil_mode:  # PyTorch's rule: round up, but start no window beyond the input.
        outputs = -((dim.span - padded) // dim.stride) + 1
        outputs -= (outputs - 1) * dim.stride >= dim.low + dim.length
    if outputs < 1:
        raise ArgumentError(
            f"`window` spans {dim.span} along axis {dim.axis}, which has only {padded} entries "
            f"with its padding; use a smaller window{' or `dilation`,' * (dim.dilation > 1)} "
            "or more `padding`, or check `channel_axis`"
        )
    return dim._replace(outputs=outputs)


def _check_no_window_is_empty(dim: WindowDim) -> None:
    # A window between the first and the last can miss the axis only if its dilation steps over
    # it. Checking `length + 1` windows is then enough: two of them read the same entry, and from
    # there the pattern repeats.
    leading = min(dim.outputs, dim.length + 1) if dim.dilation > dim.length else 1
    last = dim._replace(low=dim.low - (dim.outputs - 1) * dim.stride, outputs=1)
    if not (dim._replace(outputs=leading).counts().all() and last.counts().all()):
        raise ArgumentError(
            f"`padding` ({dim.low}, {dim.high}) leaves a window of size {dim.size} along "
            f"axis {dim.axis} with no element of the input; use less padding"
            + (" or `dilation`" if dim.dilation > 1 else "")
        )
