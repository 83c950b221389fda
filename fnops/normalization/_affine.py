"""The last step of a normalization, with the backward pass that CPUs and GPUs both want."""

import jax.numpy as jnp
from jax import Array

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.autodiff.remat import remat
from fnops._core.dtypes import widen
from fnops._core.values import masked
from fnops._tuning.hints import prevent_cse


def lean_affine(
    x: Array,
    pivot: Array,
    excess: Array | None,
    gain: Array,
    scale: Array | None,
    bias: Array | None,
) -> Array:
    """`(x - pivot - excess) * gain * scale + bias`. Of full size, its derivative keeps only `x`."""
    offset = None if excess is None else -excess * gain
    shapes = [a.shape for a in (gain, scale, bias) if a is not None]
    if jnp.broadcast_shapes(*shapes) != x.shape:
        # Folding the parameters into the statistics halves the sums in the backward pass.
        gain = times(gain, scale)
        offset = None if offset is None else plus(times(offset, scale), bias)
        scale = bias = None
    return _affine(x, pivot, gain, offset, scale, bias)


@custom_jvp
def _affine(
    x: Array,
    pivot: Array,
    gain: Array,
    offset: Array | None,
    scale: Array | None,
    bias: Array | None,
) -> Array:
    """`((x - pivot) * gain + offset) * scale + bias`, where `pivot` is a constant."""
    return plus(times(plus((widen(x) - pivot) * gain, offset), scale), bias)


@_affine.defjvp
def _affine_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return _affine(*primals), _affine_tangent(primals, tangents)


@remat
def _affine_tangent(primals: tuple, tangents: tuple) -> Array:
    """The product rule, multiplied out so that its transpose is one fused sum per parameter."""
    x, pivot, gain, offset, scale, _ = primals
    dx, _, dgain, doffset, dscale, dbias = tangents

    def own(a: Array | None, use: str) -> Array | None:
        return None if a is None else prevent_cse(a, use)

    # The mask changes nothing, as a NaN gain spreads anyway. Without a select after that sum, the
    # CPU would fuse it with all that follows, and write out the broadcasts that they share.
    centred, dgain = widen(x) - prevent_cse(pivot, "dgain"), masked(~jnp.isnan(gain), dgain)
    dy = times(widen(dx) * gain, scale) + times(centred, own(scale, "dgain")) * dgain
    if offset is not None:
        dy += times(doffset, own(scale, "doffset"))
    if scale is not None:
        centred = widen(x) - prevent_cse(pivot, "dscale")
        dy += plus(centred * prevent_cse(gain, "dscale"), own(offset, "dscale")) * dscale
    return plus(dy, dbias)


def times(x: Array, factor: Array | None) -> Array:
    return x if factor is None else x * factor


def plus(x: Array, term: Array | None) -> Array:
    return x if term is None else x + term
