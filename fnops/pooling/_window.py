"""The geometry of a pooling window. A tap is one of the positions that a window reads."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._sharding.explicit import replicate_axes


class WindowDim(NamedTuple):
    """How a window moves along one array axis.

    Tap `t` of output `o` reads position `o * stride + t * dilation - low`, which is padding if it
    lies outside `range(length)`.
    """

    axis: int
    length: int  # Of the input, along this axis.
    size: int  # The number of taps.
    stride: int
    dilation: int
    low: int  # The padding before the input. `high` is the padding after it.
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

    def shape(self, size: int, ndim: int) -> tuple[int, ...]:
        """The shape of rank `ndim` with `size` along this axis, and 1 along the others."""
        return tuple(size if axis == self.axis else 1 for axis in range(ndim))

    def counts(self, include_padding: bool = False) -> np.ndarray:
        """For each output, how many taps read the input, or its padding too if that is included."""
        begin, end = (-self.low, self.length + self.high) if include_padding else (0, self.length)
        is_huge = max(self.span, self.stride, self.dilation, abs(self.low), self.high) >= 2**60
        starts = np.arange(self.outputs, dtype=object if is_huge else int) * self.stride - self.low
        first = np.maximum(0, -((starts - begin) // self.dilation))
        last = np.minimum(self.size - 1, (end - 1 - starts) // self.dilation)
        return np.maximum(0, last - first + 1)


Window = tuple[WindowDim, ...]
WindowFunction = Callable[[Array, Window], Array]  # Gives one result for each window.


def tap_count(window: Window) -> int:
    return math.prod(dim.size for dim in window)


def per_axis(window: Window, values: Sequence[Any], others: Sequence[Any]) -> tuple[Any, ...]:
    """One entry per array axis: from `values` on the window's axes, else from `others`."""
    chosen = {dim.axis: value for dim, value in zip(window, values, strict=True)}
    return tuple(chosen.get(axis, other) for axis, other in enumerate(others))


def reduce_window_args(x: Array, window: Window) -> dict[str, Any]:
    """The window, as the keyword arguments of `lax.reduce_window`."""
    ones = [1] * x.ndim
    pads = [(dim.low, max(0, dim.overhang)) for dim in window]
    return {
        "window_dimensions": per_axis(window, [dim.size for dim in window], ones),
        "window_strides": per_axis(window, [dim.stride for dim in window], ones),
        "padding": per_axis(window, pads, [(0, 0)] * x.ndim),
        "window_dilation": per_axis(window, [dim.dilation for dim in window], ones),
    }


def lowest(dtype: np.dtype) -> np.ndarray:
    """The identity of `maximum`, which is the padding of max pooling."""
    if jnp.issubdtype(dtype, jnp.floating):
        return np.array(-np.inf, dtype)
    return np.array(jnp.iinfo(dtype).min if jnp.issubdtype(dtype, jnp.integer) else False, dtype)


def pad(x: Array, window: Window, pads: Sequence[tuple[int, int]], fill: np.ndarray) -> Array:
    """Pads each of the window's axes by its `(low, high)`. A negative amount crops."""
    if not any(map(any, pads)):
        return x
    return lax.pad(x, fill, per_axis(window, [(*pair, 0) for pair in pads], [(0, 0, 0)] * x.ndim))


def replicate_spatial_axes(x: Array, window: Window) -> Array:
    """`x`, gathered along those of the window's axes that an Explicit mesh axis splits."""
    return replicate_axes(x, *(dim.axis for dim in window))
