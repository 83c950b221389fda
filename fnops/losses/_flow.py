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
from fnops.losses._operands import kept, last_axis, matched
from fnops.losses._reduce import REDUCTION_OPTIONS, finish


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
    errors, _, where = _distances(flow, target, where)
    return finish(errors, weights, where, reduction, axis_name)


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
    errors, lengths, where = lax.stop_gradient(_distances(flow, target, where))
    outliers = ((errors > 3) & (errors > 0.05 * lengths)).astype(errors.dtype)
    return finish(jnp.where(jnp.isnan(errors), errors, outliers), None, where, "mean", None)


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
    full, *levels = widen_alike(real("target", target), *(real("flows", flow) for flow in flows))
    weights = real("level_weights", level_weights).astype(full.dtype)  # pyright: ignore[reportArgumentType]
    if weights.shape != (len(levels),):
        raise ArgumentError(
            f"`level_weights` has shape {weights.shape}; pass one for each of {len(levels)} `flows`"
        )
    for name, x in ("target", full), *((f"flows[{i}]", x) for i, x in enumerate(levels)):
        if x.ndim != 4 or x.shape[::3] != (*full.shape[:1], 2) or 0 in x.shape[1:]:
            raise ArgumentError(
                f"`{name}` has shape {x.shape}; pass (B, height, width, 2), with one B for all"
            )
    per_level = (l2_norm(x - _resized(full, x.shape), (3,)).sum((1, 2)) for x in levels)
    losses = functools.reduce(jnp.add, (weights[i] * x for i, x in enumerate(per_level)))
    return finish(losses, None, None, "mean", None)


def _distances(
    flow: ArrayLike, target: ArrayLike, where: ArrayLike | None
) -> tuple[Array, Array, Array | None]:
    """The errors, the target's lengths, and the mask."""
    arrays = matched(flow=flow, target=target)
    axes = last_axis("flow", arrays[0], "the components")
    (flow, target), where = kept(arrays, where, axes)
    return l2_norm(flow - target, axes), l2_norm(target, axes), where


def _resized(flow: Array, shape: tuple[int, ...]) -> Array:
    """Two taps per axis. `jax.image.resize` would multiply by dense matrices."""
    ratios = np.array([shape[2] / flow.shape[2], shape[1] / flow.shape[1]], flow.dtype)
    flow = replicate_axes(flow, 1, 2)
    for axis in 1, 2:
        old, new = flow.shape[axis], shape[axis]
        if old != new:
            centres = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
            low, high = (
                take_static(flow, f(centres).astype(np.int32), axis) for f in (np.floor, np.ceil)
            )
            fraction = (
                (centres % 1)
                .astype(flow.dtype)
                .reshape([new if i == axis else 1 for i in range(4)])
            )
            flow = low + fraction * (high - low)
    return flow * ratios.reshape(1, 1, 1, 2)
