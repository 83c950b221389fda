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
from fnops.pooling._powers import power_sum, relative_power
from fnops.pooling._tiles import padded_tiles, tap_mask
from fnops.pooling._window import Window, reduce_window_args


def fused_power_sum(x: Array, divisor: Array, p: Array, window: Window) -> Array:
    """`power_sum`, for a window without dilation."""
    has_one_shift = all(len(tap_mask(dim)) == 1 for dim in window)
    return (power_sum if has_one_shift else _axis_by_axis)(x, divisor, p, window)


@functools.partial(custom_jvp, nondiff_argnums=(3,))
def _axis_by_axis(x: Array, divisor: Array, p: Array, window: Window) -> Array:
    """Each part of a window carries its largest entry, and its sum of powers relative to that."""

    def merge(a: tuple, b: tuple) -> tuple:
        (a_max, a_sum, a_p), (b_max, b_sum, b_p) = a, b
        is_less = a_max < b_max
        low, high = lax.select(is_less, a_max, b_max), lax.select(is_less, b_max, a_max)
        low_sum, high_sum = lax.select(is_less, a_sum, b_sum), lax.select(is_less, b_sum, a_sum)
        p = lax.max(a_p, b_p)  # A reducer cannot close over `p`, so it is a third operand.
        low_sum = lax.select(low == high, low_sum, low_sum * (low / high) ** p)
        return lax.max(low, high), high_sum + low_sum, p

    maxima, sums, zeros = x, jnp.ones_like(x), (np.zeros((), x.dtype),) * 3
    for dim in window:
        parts = maxima, sums, jnp.zeros_like(maxima) + p
        maxima, sums, _ = lax.reduce_window(parts, zeros, merge, **reduce_window_args(x, (dim,)))
    return sums * (maxima / divisor) ** p


@functools.partial(_axis_by_axis.defjvp, symbolic_zeros=True)
def _axis_by_axis_jvp(window: Window, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # XLA would store the view if two gradients read it. A learned `p` therefore takes the loop.
    method = _from_view if isinstance(tangents[2], SymbolicZero) else power_sum
    _, tangent = sparse_jvp(functools.partial(method, window=window), primals, tangents)
    return _axis_by_axis(*primals, window), tangent


def _from_view(x: Array, divisor: Array, p: Array, window: Window) -> Array:
    """`power_sum` over a view of every window. XLA compiles its gradient to one kernel."""
    # Each spatial axis becomes three: the shift, the output and the phase.
    shift_axes = [dim.axis + 2 * i for i, dim in enumerate(window)]
    summed = [axis for shift_axis in shift_axes for axis in (shift_axis, shift_axis + 2)]

    @checkpoint
    def total(x: Array, divisor: Array, p: Array) -> Array:
        view = padded_tiles(x, window)
        for dim, shift_axis in zip(window, shift_axes, strict=True):
            view = _sliding_view(view, shift_axis, dim.outputs)
        for dim, shift_axis in zip(window, shift_axes, strict=True):
            others = [axis for axis in range(view.ndim) if axis not in (shift_axis, shift_axis + 2)]
            view = masked(jnp.expand_dims(tap_mask(dim), others), view)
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
