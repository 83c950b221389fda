"""The one statistics routine under `moments` and every normalization."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.dtypes import wide_dtype, widen
from fnops._core.values import masked
from fnops._sharding.collectives import AxisName, count_kept, sum_shards
from fnops._special.moments.power_sums import power_sums
from fnops._special.moments.samples import an_eighth, small_sample
from fnops._tuning.choice import tuned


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
    x: Array,
    axes: tuple[int, ...],
    where: Array | None,
    axis_name: AxisName,
    *,
    centred: bool = True,
    merge: Callable[[Array], Array] = lambda sums: sums,
) -> Statistics:
    """Mean and biased variance of `x` over `axes`, in at least float32.

    These are moments about a first estimate of the mean, corrected for that estimate's error.
    Without `centred`, the mean is taken to be 0. `merge` may add up sums and counts further, as
    over the channels of a group.
    """
    dtype = wide_dtype(x.dtype)

    def count(x: Array) -> Array:
        return merge(count_kept(x.shape, axes, where, axis_name, dtype))

    def mean(sums: Array, x: Array) -> Array:
        return merge(sum_shards(sums, axis_name)) / jnp.maximum(count(x), 1)

    if not centred:
        zero = jnp.zeros((1,) * x.ndim, dtype)
        return Statistics(zero, zero, mean(power_sums(x, zero, where, axes)[1], x), count(x))

    # The pivot is finite, so that an infinite mean is not NaN.
    def mean_if_finite(x: Array) -> Array:
        pivot = mean(jnp.sum(masked(where, widen(x)), axes, keepdims=True), x)
        return masked(jnp.isfinite(pivot), pivot)

    def mean_of_finite(x: Array) -> Array:
        """Nothing follows its sum, which saves a GPU a kernel."""
        shares = masked(jnp.isfinite(x), widen(x)) / jnp.maximum(count(x), 1)
        return merge(sum_shards(jnp.sum(shares, axes, keepdims=True), axis_name))

    estimate = mean_if_finite
    if where is None:
        estimate = tuned(
            mean_if_finite,
            cpu=lambda x: mean_if_finite(an_eighth(x, axes)),
            gpu=lambda x: mean_of_finite(small_sample(x, axes)),
        )
    pivot = estimate(lax.stop_gradient(x))
    excess, square = (mean(sums, x) for sums in power_sums(x, pivot, where, axes))
    variance = square - excess * excess
    variance -= lax.stop_gradient(jnp.minimum(variance, 0))  # Rounding may dip below 0.
    return Statistics(pivot, excess, variance, count(x))
