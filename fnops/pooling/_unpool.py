"""The partial inverse of max pooling."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import floating, real
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.op import op
from fnops._core.values import nan_unless
from fnops._sharding.explicit import replicate_axes
from fnops.pooling._arguments import spatial_axes


def _unpool_plane(y: Array, indices: Array, shape: Sequence[int]) -> Array:
    """`zeros(shape).at[indices].set(y)` for one channel, where the last of equal indices wins."""
    size = math.prod(shape)
    indices = indices.ravel() if indices.dtype.itemsize >= 4 else indices.ravel().astype(jnp.int32)
    order = jnp.arange(y.size, dtype=jnp.int32)
    last_writer = jnp.zeros(size, jnp.int32).at[indices].max(order, mode="clip")
    is_last = last_writer.at[indices].get(mode="clip") == order
    plane = jnp.zeros(size, y.dtype).at[indices].add(jnp.where(is_last, y.ravel(), 0), mode="clip")
    message = f"max_unpool: `indices` must be from 0 to {size - 1} for `spatial_shape` {shape}"
    valid = jnp.all((indices >= 0) & (indices < size))
    return nan_unless(valid, plane, message).reshape(shape)


@op(static=("spatial_shape", "channel_axis"), integers=("indices",))
def max_unpool(
    y: ArrayLike, indices: ArrayLike, spatial_shape: Sequence[int], *, channel_axis: int | None = -1
) -> Array:
    """Zeros, with each of `y` put back where `max_pool_with_indices` found it.

    Overlapping windows may repeat an index. It is written once, by its last occurrence, which alone
    gets the gradient; PyTorch gives it to every occurrence. An index out of range makes its
    example's whole channel NaN.

    Args:
        y: The pooled values.
        indices: Integers shaped as `y`, row-major over `spatial_shape`.
        spatial_shape: The sizes of the spatial axes before pooling.
        channel_axis: -1 for NHWC, 1 for NCHW, or None if there are no channels.

    Returns:
        An array like `y`, in its float dtype, whose spatial axes have `spatial_shape`.

    Examples:
        >>> print(fnops.max_unpool([5.0, 5.0, 3.0], [1, 1, 2], (4,), channel_axis=None))
        [0. 5. 3. 0.]
    """
    y, indices = floating("y", y), real("indices", indices)
    if not jnp.issubdtype(indices.dtype, jnp.integer):
        raise ArgumentTypeError(f"`indices` must be integers, got dtype {indices.dtype}")
    if indices.shape != y.shape:
        raise ArgumentError(f"`indices` has shape {indices.shape}; pass that of `y`, {y.shape}")
    axes = spatial_axes("spatial_shape", spatial_shape, y.shape, channel_axis)
    y, indices = replicate_axes(y, *axes), replicate_axes(indices, *axes)
    unpool = functools.partial(_unpool_plane, shape=spatial_shape)
    for axis in range(y.ndim):  # The innermost vmap comes first, so each sees the axes before it.
        if axis not in axes:
            unpool = jax.vmap(unpool, axis, axis)
    # The sum gives `indices` the sharding of `y`, which vmap demands.
    return unpool(y, indices + jnp.zeros_like(y, indices.dtype))
