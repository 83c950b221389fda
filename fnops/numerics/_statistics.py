"""The one statistics routine under `moments` and every normalization."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.collectives import AxisName, count_kept, sum_shards
from fnops._core.dtypes import widen
from fnops._core.values import masked
from fnops.numerics._power_sums import power_sums, sliceable_axis


class Statistics(NamedTuple):
    """Moments that broadcast against their data. With nothing kept, all are 0.

    The mean comes in two parts. Far from the origin it is not representable to within a small
    share of the spread, whereas `(x - pivot) - excess` is accurate.
    """

    pivot: Array  # A first estimate of the mean, which carries no gradient.
    excess: Array  # The mean of x - pivot.
    variance: Array
    kept: Array  # How many entries count.

    @property
    def mean(self) -> Array:
        return self.pivot + self.excess


def statistics(
    x: Array, axes: tuple[int, ...], where: Array | None, axis_name: AxisName
) -> Statistics:
    """Mean and biased variance of `x` over `axes`, in at least float32.

    These are moments about a first estimate of the mean, corrected for that estimate's error.
    """
    pivot = _estimate_mean(lax.stop_gradient(x), axes, where, axis_name)
    count = count_kept(x.shape, axes, where, axis_name, pivot.dtype)
    first, second = sum_shards(power_sums(x, pivot, where, axes), axis_name)
    excess = first / jnp.maximum(count, 1)
    variance = second / jnp.maximum(count, 1) - excess * excess
    variance -= lax.stop_gradient(jnp.minimum(variance, 0))  # Rounding may dip below 0.
    return Statistics(pivot, excess, variance, count)


def _estimate_mean(
    x: Array, axes: tuple[int, ...], where: Array | None, axis_name: AxisName
) -> Array:
    # The mean of any eighth of the data is within sqrt(7) standard deviations of the whole mean,
    # which is near enough.
    axis = sliceable_axis(x, axes)
    if where is None and axis is not None:
        x = lax.slice_in_dim(x, 0, -(-x.shape[axis] // 8), axis=axis)
    total = sum_shards(jnp.sum(masked(where, widen(x)), axes, keepdims=True), axis_name)
    mean = total / jnp.maximum(count_kept(x.shape, axes, where, axis_name, total.dtype), 1)
    return jnp.where(jnp.isfinite(mean), mean, 0)  # So that an infinite mean is not NaN.
