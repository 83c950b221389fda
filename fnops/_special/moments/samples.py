"""Parts of an array whose mean is near enough to the whole's to centre its moments on.

Any part of `1 / n` of the entries has a mean within `sqrt(n - 1)` standard deviations of the
whole's. The variance about that point then has at most `n` times the rounding error.
"""

import jax
from jax import Array, lax

from fnops._special.moments.power_sums import sliceable_axis


def an_eighth(x: Array, axes: tuple[int, ...]) -> Array:
    return _leading(x, sliceable_axis(x, axes), 8)


def small_sample(x: Array, axes: tuple[int, ...]) -> Array:
    """For a GPU, where each pass over `x` counts.

    The moments of one example in half precision serve only to normalize it. They can spare five of
    the thirteen or more bits that float32 has beyond it.
    """
    if x.dtype.itemsize > 2 or 0 in axes or not axes:
        return an_eighth(x, axes)
    axis, sharding = sliceable_axis(x, axes), jax.typeof(x).sharding
    if axis is None and not sharding.mesh.auto_axes:  # An Auto axis might split the features.
        axis = sliceable_axis(x, (0, *axes))
    return _leading(x, axis, 32)


def _leading(x: Array, axis: int | None, parts: int) -> Array:
    return x if axis is None else lax.slice_in_dim(x, 0, -(-x.shape[axis] // parts), axis=axis)
