"""The last step of a normalization, with a backward pass of one fused sum per coefficient."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.autodiff.remat import remat
from fnops._core.dtypes import widen
from fnops._core.values import masked
from fnops._tuning.hints import prevent_cse
from fnops.normalization._params import plus, times


class Coefficients(NamedTuple):
    """Those of `((x - pivot) * gain + offset) * scale + bias`. A step with None is left out."""

    pivot: Array  # A constant.
    gain: Array
    offset: Array | None
    scale: Array | None
    bias: Array | None


def affine(x: Array, coefficients: Coefficients) -> Array:
    """Applies the coefficients. The backward pass keeps `x`, and no other array of its size."""
    pivot, gain, offset, scale, bias = coefficients
    shapes = [a.shape for a in (gain, scale, bias) if a is not None]
    if jnp.broadcast_shapes(*shapes) == x.shape:
        return _affine(x, coefficients)
    # The products are small, so `scale` and `bias` are folded in. That halves the backward sums.
    gain = times(gain, scale)
    offset = None if offset is None else plus(times(offset, scale), bias)
    return _affine(x, Coefficients(pivot, gain, offset, scale=None, bias=None))


@custom_jvp
def _affine(x: Array, coefficients: Coefficients) -> Array:
    pivot, gain, offset, scale, bias = coefficients
    return plus(times(plus((widen(x) - pivot) * gain, offset), scale), bias)


@_affine.defjvp
def _affine_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return _affine(*primals), _affine_tangent(primals, tangents)


@remat
def _affine_tangent(primals: tuple, tangents: tuple) -> Array:
    """The product rule, multiplied out so that its transpose is one fused sum per coefficient."""
    x, (pivot, gain, offset, scale, _) = primals
    dx, (_, dgain, doffset, dscale, dbias) = tangents

    def copy_for(use: str, a: Array | None) -> Array | None:
        return None if a is None else prevent_cse(a, use)

    shifted = widen(x) - prevent_cse(pivot, "dgain")
    # This mask changes no result, since a NaN gain spreads anyway. It puts a select after the sum.
    # The CPU would otherwise fuse that sum with all that follows, and write the broadcasts that
    # they share to memory.
    dgain = masked(~jnp.isnan(gain), dgain)
    dy = times(widen(dx) * gain, scale) + times(shifted, copy_for("dgain", scale)) * dgain
    if offset is not None:
        dy += times(doffset, copy_for("doffset", scale))
    if scale is not None:
        shifted = widen(x) - prevent_cse(pivot, "dscale")
        dy += plus(shifted * prevent_cse(gain, "dscale"), copy_for("dscale", offset)) * dscale
    return plus(dy, dbias)
