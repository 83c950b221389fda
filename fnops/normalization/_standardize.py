"""The step that every normalization ends with: centre, rescale, and apply `scale` and `bias`."""

from typing import overload

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import scalar
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.dtypes import real, wide_dtype, widen
from fnops._core.errors import ArgumentError
from fnops._core.values import masked, nan_unless
from fnops._special.moments.statistics import Statistics
from fnops._tuning.choice import tuned
from fnops.normalization._affine import lean_affine, plus, times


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
    message = overflow_message(name, gain)
    return nan_unless(found.variance != jnp.inf, gain, message)  # Rather than a silent 0.


def overflow_message(name: str, variance: Array) -> str:
    return f"{name}: the variance overflows {variance.dtype}; scale the input down"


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
    gain, excess = gain_of(name, found, eps), found.excess if centred else None
    pivot = lax.stop_gradient(found.pivot)
    apply = tuned(_affine, cpu=lean_affine, gpu=lean_affine)
    return masked(where, apply(masked(where, x), pivot, excess, gain, scale, bias)).astype(x.dtype)


def _affine(
    x: Array,
    pivot: Array,
    excess: Array | None,
    gain: Array,
    scale: Array | None,
    bias: Array | None,
) -> Array:
    centred = widen(x) - pivot if excess is None else (widen(x) - pivot) - excess
    return plus(times(centred * gain, scale), bias)
