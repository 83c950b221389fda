"""Losses and metrics for optical flow."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import as_arrays
from fnops._core.dtypes import real, widen_alike
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._sharding.collectives import AxisName
from fnops._sharding.explicit import replicate_axes, take_static
from fnops._special.norms.scaled_norm import l2_norm
from fnops.losses._operands import check_operands, last_axis, mask_operands
from fnops.losses._reduce import REDUCTION_OPTIONS, apply_reduction


def _length(vectors: Array) -> Array:
    """The Euclidean norm over the last axis. The endpoint error is `_length(flow - target)`."""
    return l2_norm(vectors, (vectors.ndim - 1,))


def _outliers(flow: Array, target: Array) -> Array:
    """1 for an outlier by KITTI's rule, 0 for any other pixel, and NaN for a NaN error."""
    errors, lengths = lax.stop_gradient((_length(flow - target), _length(target)))
    is_outlier = ((errors > 3) & (errors > 0.05 * lengths)).astype(errors.dtype)
    return jnp.where(jnp.isnan(errors), errors, is_outlier)


def _multiscale_errors(flows: Sequence[Array], target: Array, level_weights: Array) -> Array:
    """Each image's endpoint errors, summed over its pixels, and over the weighted levels."""
    per_level = (_length(x - _resize_flow(target, x.shape)).sum((1, 2)) for x in flows)
    return functools.reduce(jnp.add, (level_weights[i] * x for i, x in enumerate(per_level)))


@op(static=REDUCTION_OPTIONS)
def endpoint_error(
    flow: ArrayLike,
    target: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    reduction: str = "none",
    axis_name: AxisName = None,
) -> Array:
    """The Euclidean distance `|flow - target|` over the last axis, from `(..., d)` to `(...)`.

    An exact pixel has the gradient 0, where `jnp.linalg.norm` gives NaN. Mask pixels without ground
    truth by `where`.
    `weights`, `where`, `reduction` and `axis_name` are as in `reduce_loss`.

    Examples:
        >>> print(fnops.endpoint_error([[3.0, 4.0], [1.0, 1.0]], [[0.0, 0.0], [1.0, 1.0]]))
        [5. 0.]
    """
    (flow, target), where = _flow_operands(flow, target, where)
    return apply_reduction(_length(flow - target), weights, where, reduction, axis_name)


@op()
def flow_outlier_rate(
    flow: ArrayLike, target: ArrayLike, *, where: ArrayLike | None = None
) -> Array:
    """KITTI's Fl: the share of pixels whose error is above 3 and above 5% of the target's length.

    Shapes are as in `endpoint_error`. The result is a scalar from 0 to 1, 0 if `where` keeps no
    pixel, and NaN if a kept pixel is.

    Examples:
        >>> print(fnops.flow_outlier_rate([[4.0, 0.0], [104.0, 0.0]], [[0.0, 0.0], [100.0, 0.0]]))
        0.5
    """
    (flow, target), where = _flow_operands(flow, target, where)
    outliers = _outliers(flow, target)
    return apply_reduction(outliers, weights=None, where=where, reduction="mean", axis_name=None)


@op(prepare={"flows": as_arrays})
def multiscale_endpoint_loss(
    flows: Sequence[ArrayLike], target: ArrayLike, level_weights: ArrayLike | Sequence[float]
) -> Array:
    """The weighted sum over levels of the endpoint error, summed over pixels, per image.

    For each level, `target` is resized bilinearly with half-pixel centres and no antialiasing, as
    by PyTorch's `interpolate(align_corners=False)`. Its `(x, y)` are then scaled by the ratios of
    the widths and of the heights, so that each flow is in its own level's pixels.

    Args:
        flows: One array `(B, h, w, 2)` per level.
        target: Of shape `(B, H, W, 2)`.
        level_weights: One number per level.

    Returns:
        The mean over the batch: a scalar in at least float32.

    Examples:
        >>> flows, target = [jnp.zeros((1, 2, 2, 2))], jnp.full((1, 4, 4, 2), jnp.array([6.0, 8.0]))
        >>> print(fnops.multiscale_endpoint_loss(flows, target, [0.5]))
        10.0
    """
    target, *levels = widen_alike(real("target", target), *(real("flows", flow) for flow in flows))
    weights = real("level_weights", level_weights).astype(target.dtype)  # pyright: ignore[reportArgumentType]
    if weights.shape != (len(levels),):
        raise ArgumentError(
            f"`level_weights` has shape {weights.shape}; pass one for each of {len(levels)} `flows`"
        )
    for name, x in ("target", target), *((f"flows[{i}]", x) for i, x in enumerate(levels)):
        if x.ndim != 4 or (x.shape[0], x.shape[3]) != (target.shape[0], 2) or 0 in x.shape[1:]:
            raise ArgumentError(
                f"`{name}` has shape {x.shape}; pass (B, height, width, 2), with one B for all"
            )
    losses = _multiscale_errors(levels, target, weights)
    return apply_reduction(losses, weights=None, where=None, reduction="mean", axis_name=None)


def _flow_operands(
    flow: ArrayLike, target: ArrayLike, where: ArrayLike | None
) -> tuple[list[Array], Array | None]:
    arrays = check_operands(flow=flow, target=target)
    return mask_operands(arrays, where, last_axis("flow", arrays[0], "the components"))


def _resize_flow(flow: Array, shape: tuple[int, ...]) -> Array:
    """`flow` at the resolution of `shape`, with its vectors measured in the new pixels."""
    ratios = np.array([shape[2] / flow.shape[2], shape[1] / flow.shape[1]], flow.dtype)
    flow = replicate_axes(flow, 1, 2)
    for axis in 1, 2:
        flow = _interpolate(flow, shape[axis], axis)
    return flow * ratios.reshape(1, 1, 1, 2)


def _interpolate(x: Array, size: int, axis: int) -> Array:
    """Resizes one axis linearly, by two taps. `jax.image.resize` would use a dense matrix."""
    old_size = x.shape[axis]
    if old_size == size:
        return x
    centres = np.clip((np.arange(size) + 0.5) * old_size / size - 0.5, 0, old_size - 1)
    low = take_static(x, np.floor(centres).astype(np.int32), axis)
    high = take_static(x, np.ceil(centres).astype(np.int32), axis)
    fraction = np.expand_dims(centres % 1, [i for i in range(x.ndim) if i != axis])
    return low + fraction.astype(x.dtype) * (high - low)
