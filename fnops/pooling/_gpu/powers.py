"""Sums of powers over windows in a few kernels, where a loop would launch some for every shift."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from fnops._compat.remat3 import checkpoint
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import masked
from fnops._sharding.reshapes import merge_axes, split_by_shard
from fnops._tuning.transforms import sparse_jvp
from fnops.pooling._powers import relative_power, window_powers
from fnops.pooling._reference import geometry
from fnops.pooling._tiles import is_tap, padded_tiles
from fnops.pooling._window import Window


def powers_at_once(x: Array, divisor: Array, p: Array, window: Window) -> Array:
    """`window_powers`, for a window without dilation."""
    has_one_shift = all(len(is_tap(slide)) == 1 for slide in window)
    return (window_powers if has_one_shift else _axis_by_axis)(x, divisor, p, window)


@functools.partial(custom_jvp, nondiff_argnums=(3,))
def _axis_by_axis(x: Array, divisor: Array, p: Array, window: Window) -> Array:
    """Each part of a window has its largest entry, and its sum of powers relative to that."""

    def merged(a: tuple, b: tuple) -> tuple:
        is_less = a[0] < b[0]
        low, high = lax.select(is_less, a[0], b[0]), lax.select(is_less, b[0], a[0])
        minor, major = lax.select(is_less, a[1], b[1]), lax.select(is_less, b[1], a[1])
        p = lax.max(a[2], b[2])  # A reducer cannot close over it.
        minor = lax.select(low == high, minor, minor * (low / high) ** p)
        return lax.max(low, high), major + minor, p

    peak, total, zeros = x, jnp.ones_like(x), (np.zeros((), x.dtype),) * 3
    for slide in window:
        parts = peak, total, jnp.zeros_like(peak) + p
        peak, total, _ = lax.reduce_window(parts, zeros, merged, **geometry(x, (slide,)))
    return total * (peak / divisor) ** p


@functools.partial(_axis_by_axis.defjvp, symbolic_zeros=True)
def _axis_by_axis_jvp(window: Window, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # With a second gradient to read it, XLA would store the view. So a learned `p` takes the loop.
    method = _from_view if isinstance(tangents[2], SymbolicZero) else window_powers
    _, tangent = sparse_jvp(functools.partial(method, window=window), primals, tangents)
    return _axis_by_axis(*primals, window), tangent


def _from_view(x: Array, divisor: Array, p: Array, window: Window) -> Array:
    """The form whose gradient XLA makes one kernel of."""
    # Each spatial axis becomes three: the shift, the output and the phase.
    firsts = [slide.axis + 2 * i for i, slide in enumerate(window)]
    summed = [axis for first in firsts for axis in (first, first + 2)]

    @checkpoint
    def total(x: Array, divisor: Array, p: Array) -> Array:
        view = padded_tiles(x, window)
        for slide, first in zip(window, firsts, strict=True):
            view = _sliding_view(view, first, slide.outputs)
        for slide, first in zip(window, firsts, strict=True):
            others = [axis for axis in range(view.ndim) if axis not in (first, first + 2)]
            view = masked(jnp.expand_dims(is_tap(slide), others), view)
        return jnp.sum(relative_power(view, jnp.expand_dims(divisor, summed), p), summed)

    return total(x, divisor, p)


def _sliding_view(x: Array, axis: int, outputs: int) -> Array:
    """Entry `[shift, output]` is `x[shift + output]`. Unlike a gather's, its transpose is a sum.

    Copies of the axis, laid end to end and cut into rows one longer, each start one entry later.
    """
    shifts = x.shape[axis] - outputs + 1
    copies = jnp.broadcast_to(jnp.expand_dims(x, axis), (*x.shape[:axis], shifts, *x.shape[axis:]))
    edges = [(0, shifts * (a == axis), 0) for a in range(x.ndim)]
    line = lax.pad(merge_axes(copies, axis), np.zeros((), x.dtype), edges)
    return lax.slice_in_dim(split_by_shard(line, axis, shifts), 0, outputs, axis=axis + 1)
