"""The first estimate of the mean, about which the moments are taken.

The tuned versions read only a sample. The mean of any `1 / n` of the entries lies within
`sqrt(n - 1)` standard deviations of the true mean. The variance about that point therefore has at
most `n` times the rounding error.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.dtypes import widen
from fnops._core.values import masked
from fnops._special.moments._cpu import sliceable_axis
from fnops._special.moments.axes import MomentAxes
from fnops._tuning.choice import tuned


def estimate_mean(x: Array, over: MomentAxes) -> Array:
    """A number near the mean. It is always finite, so that an infinite mean does not become NaN."""
    if over.where is not None:  # A sample might be wholly masked.
        return _mean_or_zero(x, over)
    return tuned(_mean_or_zero, cpu=_cpu_estimate, gpu=_gpu_estimate)(x, over)


def _mean_or_zero(x: Array, over: MomentAxes) -> Array:
    mean = over.mean(x)
    return masked(jnp.isfinite(mean), mean)


def _cpu_estimate(x: Array, over: MomentAxes) -> Array:
    return _mean_or_zero(_first_part(x, sliceable_axis(x, over.axes), parts=8), over)


def _gpu_estimate(x: Array, over: MomentAxes) -> Array:
    """Masks and divides before it sums. Any work after the sum would be one more kernel."""
    sample = _gpu_sample(x, over.axes)
    terms = masked(jnp.isfinite(sample), widen(sample)) / jnp.maximum(over.count(sample), 1)
    return over.total(over.local_sum(terms))


def _gpu_sample(x: Array, axes: tuple[int, ...]) -> Array:
    """An eighth of `x`, or a 32nd where that is accurate enough. On a GPU every pass counts.

    The moments of one example in half precision serve only to normalize it. float32 has at least
    thirteen more bits than that result, and a 32nd costs at most five of them.
    """
    axis = sliceable_axis(x, axes)
    if x.dtype.itemsize > 2 or 0 in axes or not axes:
        return _first_part(x, axis, parts=8)
    # Axis 0 is not reduced here, so any reduced axis will do, unless an Auto axis might split it.
    if axis is None and not jax.typeof(x).sharding.mesh.auto_axes:
        axis = sliceable_axis(x, (0, *axes))
    return _first_part(x, axis, parts=32)


def _first_part(x: Array, axis: int | None, parts: int) -> Array:
    """The first `1 / parts` of `axis`, rounded up. Without an axis, it is all of `x`."""
    return x if axis is None else lax.slice_in_dim(x, 0, -(-x.shape[axis] // parts), axis=axis)
