"""A sum over windows in one kernel each way, where a loop would launch one for every shift."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.shapes import cut_by_shard, merge_axes
from fnops._core.values import masked
from fnops.pooling._tiles import is_tap, padded_tiles
from fnops.pooling._window import Window


def total_at_once(
    term: Callable[[Array, Array], Array], x: Array, per_output: Array, window: Window
) -> Array:
    """`total_over_shifts` for a window without dilation. XLA fuses the view into the sum."""
    # Each spatial axis becomes three: the shift, the output and the phase.
    firsts = [slide.axis + 2 * i for i, slide in enumerate(window)]
    summed = [axis for first in firsts for axis in (first, first + 2)]

    @jax.checkpoint  # With its barrier, so that the two passes do not share the view in memory.
    def total(x: Array, per_output: Array) -> Array:
        view = padded_tiles(x, window)
        for slide, first in zip(window, firsts, strict=True):
            view = _sliding_view(view, first, slide.outputs)
        for slide, first in zip(window, firsts, strict=True):
            others = [axis for axis in range(view.ndim) if axis not in (first, first + 2)]
            view = masked(jnp.expand_dims(is_tap(slide), others), view)
        return jnp.sum(term(view, jnp.expand_dims(per_output, summed)), summed)

    return total(x, per_output)


def _sliding_view(x: Array, axis: int, outputs: int) -> Array:
    """Entry `[shift, output]` is `x[shift + output]`. Unlike a gather's, its transpose is a sum.

    Copies of the axis, laid end to end and cut into rows one longer, each start one entry later.
    """
    shifts = x.shape[axis] - outputs + 1
    copies = jnp.broadcast_to(jnp.expand_dims(x, axis), (*x.shape[:axis], shifts, *x.shape[axis:]))
    edges = [(0, shifts * (a == axis), 0) for a in range(x.ndim)]
    line = lax.pad(merge_axes(copies, axis), np.zeros((), x.dtype), edges)
    return lax.slice_in_dim(cut_by_shard(line, axis, shifts), 0, outputs, axis=axis + 1)
