"""The one statistics routine under `moments` and every normalization."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.collectives import AxisName, count_kept, sum_shards
from fnops._core.compiler import recomputed, unshared
from fnops._core.dtypes import wide_dtype, widen
from fnops._core.values import masked


class Statistics(NamedTuple):
    """Moments that broadcast against their data. With nothing kept, all are 0.

    The mean comes in two parts. Far from the origin it is not representable to within a small
    share of the spread, whereas `(x - pivot) - excess` is accurate.
    """

    pivot: Array  # A first estimate of the mean, which carries no gradient.
    excess: Array  # The mean of x - pivot.
    variance: Array
    count: Array

    @property
    def mean(self) -> Array:
        return self.pivot + self.excess


def statistics(
    x: Array, axes: tuple[int, ...], where: Array | None, axis_name: AxisName
) -> Statistics:
    """Mean and biased variance of `x` over `axes`, in at least float32.

    This is the corrected two-pass algorithm: moments about a first estimate of the mean, less the
    error of that estimate.
    """
    count = count_kept(x.shape, axes, where, axis_name, wide_dtype(x.dtype))
    divisor = jnp.maximum(count, 1)

    total = jnp.sum(masked(where, widen(lax.stop_gradient(x))), axes, keepdims=True)
    pivot = sum_shards(total, axis_name) / divisor
    pivot = jnp.where(jnp.isfinite(pivot), pivot, 0)  # So that an infinite mean is not NaN.

    @recomputed
    def power_sums(x: Array, pivot: Array, where: Array | None) -> tuple[Array, Array]:
        first, second = (masked(where, widen(x) - unshared(pivot, use)) for use in (0, 1))
        return jnp.sum(first, axes, keepdims=True), jnp.sum(second * second, axes, keepdims=True)

    first, second = sum_shards(power_sums(x, pivot, where), axis_name)
    excess = first / divisor
    variance = second / divisor - excess * excess
    variance -= lax.stop_gradient(jnp.minimum(variance, 0))  # Rounding may dip below 0.
    return Statistics(pivot, excess, variance, count)
