"""The tuned version of every normalization by moments.

The moments take one pass over the input, and the result takes another. The backward pass keeps the
input and no other array of its size.
"""

from jax import Array, lax

from fnops._core.values import masked
from fnops._special.moments.axes import MomentAxes
from fnops._special.moments.statistics import Moments, compute_moments, uncentered_moments
from fnops.normalization._cpu.affine import Coefficients, affine
from fnops.normalization._inverse_std import inverse_std
from fnops.normalization._params import Params


def standardize(
    name: str, x: Array, params: Params, *, over: MomentAxes, center: bool = True
) -> Array:
    """Normalizes `x` by its own moments. Without `center`, the mean is taken to be 0."""
    moments = compute_moments(x, over) if center else uncentered_moments(x, over)
    return standardize_by(name, x, params, moments=moments, where=over.where, center=center)


def standardize_by(
    name: str,
    x: Array,
    params: Params,
    *,
    moments: Moments,
    where: Array | None,
    center: bool = True,
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * scale + bias` in the dtype of `x`; 0 where masked."""
    gain = inverse_std(name, moments.variance, params.eps, moments.num_kept)
    pivot, kept = lax.stop_gradient(moments.pivot), masked(where, x)
    offset = -moments.residual * gain if center else None
    y = affine(kept, Coefficients(pivot, gain, offset, params.scale, params.bias))
    return masked(where, y).astype(x.dtype)
