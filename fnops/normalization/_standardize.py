"""The step that every normalization ends with: centre, rescale, and apply `scale` and `bias`."""

from typing import overload

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import scalar
from fnops._core.compiler import recomputed, unshared
from fnops._core.dtypes import real, wide_dtype, widen
from fnops._core.errors import ArgumentError
from fnops._core.rules import custom_jvp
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
    return nan_unless(eps >= 0, _rsqrt(variance + eps), message)


@custom_jvp
def _rsqrt(x: Array) -> Array:
    return lax.rsqrt(x)


# One factor at a time. JAX's own rule forms x**-1.5, which leaves float32 long before x does.
_rsqrt.defjvps(lambda dx, y, _: dx * y * y * (-0.5 * y))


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
    *,
    centred: bool = True,
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * scale + bias` in the dtype of `x`; 0 where masked.

    Without `centred`, there is neither a mean nor a bias.
    """
    gain = gain_of(name, found, eps)
    offset = -found.excess * gain if centred else None
    shapes = [a.shape for a in (gain, scale, bias) if a is not None]
    if jnp.broadcast_shapes(*shapes) != x.shape:
        # Folding the parameters into the statistics halves the sums in the backward pass.
        gain = _times(gain, scale)
        offset = None if offset is None else _plus(_times(offset, scale), bias)
        scale = bias = None
    y = _affine(masked(where, x), lax.stop_gradient(found.pivot), gain, offset, scale, bias)
    return masked(where, y).astype(x.dtype)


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
    return _plus(_times(_plus((widen(x) - pivot) * gain, offset), scale), bias)


@_affine.defjvp
def _affine_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return _affine(*primals), _affine_tangent(primals, tangents)


@recomputed
def _affine_tangent(primals: tuple, tangents: tuple) -> Array:
    """The product rule, multiplied out so that its transpose is one fused sum per parameter."""
    x, pivot, gain, offset, scale, _ = primals
    dx, _, dgain, doffset, dscale, dbias = tangents

    def own(a: Array | None, use: str) -> Array | None:
        return None if a is None else unshared(a, use)

    # The mask changes nothing, as a NaN gain spreads anyway. Without a select after that sum, the
    # CPU would fuse it with all that follows, and write out the broadcasts that they share.
    centred, dgain = widen(x) - unshared(pivot, "dgain"), masked(~jnp.isnan(gain), dgain)
    dy = _times(widen(dx) * gain, scale) + _times(centred, own(scale, "dgain")) * dgain
    if offset is not None:
        dy += _times(doffset, own(scale, "doffset"))
    if scale is not None:
        centred = widen(x) - unshared(pivot, "dscale")
        dy += _plus(centred * unshared(gain, "dscale"), own(offset, "dscale")) * dscale
    return _plus(dy, dbias)


def _times(x: Array, factor: Array | None) -> Array:
    return x if factor is None else x * factor


def _plus(x: Array, term: Array | None) -> Array:
    return x if term is None else x + term
