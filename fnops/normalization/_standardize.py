"""The step that every normalization ends with: centre, rescale, and apply `scale` and `bias`."""

from typing import overload

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import scalar
from fnops._core.compiler import recomputed, unshared
from fnops._core.dtypes import real, wide_dtype, widen
from fnops._core.errors import ArgumentError
from fnops._core.values import masked, nan_unless
from fnops.numerics._statistics import Statistics


@overload
def along(name: str, value: ArrayLike, x: Array, axes: tuple[int, ...]) -> Array: ...
@overload
def along(name: str, value: None, x: Array, axes: tuple[int, ...]) -> None: ...
def along(name: str, value: ArrayLike | None, x: Array, axes: tuple[int, ...]) -> Array | None:
    """A parameter with one entry per position along `axes`, made to broadcast against `x`."""
    if value is None:
        return None
    value = real(name, value)
    expected = tuple(x.shape[a] for a in axes)
    if value.shape != expected:
        where = f"axis {axes[0]}" if len(axes) == 1 else f"axes {axes}"
        raise ArgumentError(
            f"`{name}` has shape {value.shape}, but {where} of the input {x.shape} needs "
            f"{expected}; pass that shape, or name the axis that you meant"
        )
    others = [a for a in range(x.ndim) if a not in axes]
    return jnp.expand_dims(value, others).astype(wide_dtype(x.dtype))


def inverse_std(name: str, variance: Array, eps: ArrayLike) -> Array:
    """`1 / sqrt(variance + eps)`, for the op called `name`."""
    eps = scalar("eps", eps, variance.dtype)
    message = f"{name}: `eps` must not be negative"
    return nan_unless(eps >= 0, lax.rsqrt(variance + eps), message)


def gain_of(name: str, found: Statistics, eps: ArrayLike) -> Array:
    """`inverse_std` of measured data. Nothing kept counts as variance 1, since `eps` may be 0."""
    gain = inverse_std(name, jnp.where(found.kept > 0, found.variance, 1), eps)
    message = f"{name}: the variance overflows {gain.dtype}; scale the input down"
    return nan_unless(found.variance != jnp.inf, gain, message)  # Rather than a silent 0.


def standardize(
    name: str,
    x: Array,
    found: Statistics,
    scale: Array | None,
    bias: Array | None,
    eps: ArrayLike,
    where: Array | None,
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * scale + bias` in the dtype of `x`; 0 where masked."""
    gain = gain_of(name, found, eps)
    offset = -found.excess * gain
    shapes = [a.shape for a in (gain, scale, bias) if a is not None]
    if jnp.broadcast_shapes(*shapes) != x.shape:
        # Folding the parameters into the statistics halves the sums in the backward pass.
        if scale is not None:
            gain, offset = gain * scale, offset * scale
        if bias is not None:
            offset = offset + bias
        scale = bias = None
    y = _affine(masked(where, x), lax.stop_gradient(found.pivot), gain, offset, scale, bias)
    return masked(where, y).astype(x.dtype)


@jax.custom_jvp
def _affine(
    x: Array, pivot: Array, gain: Array, offset: Array, scale: Array | None, bias: Array | None
) -> Array:
    """`((x - pivot) * gain + offset) * scale + bias`, where `pivot` is a constant."""
    y = (widen(x) - pivot) * gain + offset
    y = y if scale is None else y * scale
    return y if bias is None else y + bias


@_affine.defjvp
def _affine_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return _affine(*primals), _affine_tangent(primals, tangents)


@recomputed
def _affine_tangent(primals: tuple, tangents: tuple) -> Array:
    """The product rule, multiplied out so that its transpose is one fused sum per parameter."""
    x, pivot, gain, offset, scale, _ = primals
    dx, _, dgain, doffset, dscale, dbias = tangents
    centred = widen(x) - unshared(pivot, "dgain")
    if scale is None:
        dy = widen(dx) * gain + centred * dgain + doffset
    else:
        own_pivot, own_gain, own_offset = (unshared(a, "dscale") for a in (pivot, gain, offset))
        standard = (widen(x) - own_pivot) * own_gain + own_offset
        dy = (
            widen(dx) * gain * scale
            + centred * unshared(scale, "dgain") * dgain
            + unshared(scale, "doffset") * doffset
            + standard * dscale
        )
    return dy if dbias is None else dy + dbias
