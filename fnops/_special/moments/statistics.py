"""The mean and variance, by the shifted-data algorithm."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.dtypes import wide_dtype
from fnops._special.moments.axes import MomentAxes
from fnops._special.moments.pivot import estimate_mean
from fnops._special.moments.power_sums import power_sums


class Moments(NamedTuple):
    """Moments that broadcast against their data. With no entries kept, all are 0.

    The mean comes in two parts. Far from the origin, rounding it to one number would cost a large
    share of the standard deviation, whereas `(x - pivot) - residual` stays accurate.
    """

    pivot: Array  # A first estimate of the mean. It carries no gradient.
    residual: Array  # The mean of `x - pivot`.
    variance: Array
    num_kept: Array

    @property
    def mean(self) -> Array:
        return self.pivot + self.residual


def compute_moments(x: Array, over: MomentAxes) -> Moments:
    """The mean and the biased variance of `x`, in at least float32."""
    pivot = estimate_mean(lax.stop_gradient(x), over)
    sums, square_sums = power_sums(x, pivot, over.where, over.axes)
    residual = over.mean_from_sums(sums, x)
    variance = over.mean_from_sums(square_sums, x) - residual * residual
    variance -= lax.stop_gradient(jnp.minimum(variance, 0))  # Rounding may take it below 0.
    return Moments(pivot, residual, variance, over.count(x))


def uncentered_moments(x: Array, over: MomentAxes) -> Moments:
    """The moments of RMS norm: the mean is taken to be 0, so the variance is `mean(x**2)`."""
    zero = jnp.zeros((1,) * x.ndim, wide_dtype(x.dtype))
    _, square_sums = power_sums(x, zero, over.where, over.axes)
    return Moments(zero, zero, over.mean_from_sums(square_sums, x), over.count(x))
