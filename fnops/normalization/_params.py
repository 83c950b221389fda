"""The parameters of a normalization, and the check of their shapes."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import real, wide_dtype
from fnops._core.errors import ArgumentError


class Params(NamedTuple):
    """`scale` and `bias` broadcast against the input. None stands for 1 and for 0."""

    scale: Array | None
    bias: Array | None
    eps: ArrayLike


def checked_params(
    x: Array,
    axes: tuple[int, ...],
    *,
    scale: ArrayLike | None,
    bias: ArrayLike | None = None,
    eps: ArrayLike,
) -> Params:
    """The user's arguments, where `scale` and `bias` have one entry per position along `axes`."""
    scale = None if scale is None else expand_param("scale", scale, x, axes)
    bias = None if bias is None else expand_param("bias", bias, x, axes)
    return Params(scale, bias, eps)


def expand_param(name: str, value: ArrayLike, x: Array, axes: tuple[int, ...]) -> Array:
    """Checks that `value` is shaped as the `axes` of `x`, and makes it broadcast against `x`."""
    value = real(name, value)
    expected = tuple(x.shape[a] for a in axes)
    if value.shape != expected:
        which = f"axis {axes[0]}" if len(axes) == 1 else f"axes {axes}"
        raise ArgumentError(
            f"`{name}` has shape {value.shape}, but {which} of the input {x.shape} needs "
            f"{expected}; pass that shape, or name the axis that you meant"
        )
    others = [a for a in range(x.ndim) if a not in axes]
    return jnp.expand_dims(value, others).astype(wide_dtype(x.dtype))


def times(x: Array, factor: Array | None) -> Array:
    return x if factor is None else x * factor


def plus(x: Array, term: Array | None) -> Array:
    return x if term is None else x + term
