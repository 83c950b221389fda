"""Argument checks, which run while tracing.

Most take the argument's name, for the error message, and return its value in a standard form.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from fnops._core.dtypes import real
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.integers import SIZE_LIMIT
from fnops._core.op import as_array
from fnops._core.values import snap_to_zero

Axes = int | Sequence[int] | None
T = TypeVar("T")


def option(name: str, value: Any, choices: Sequence[str]) -> str:
    """Returns the entry of `choices` that equals `value`, ignoring letter case."""
    for choice in choices:
        if isinstance(value, str) and value.lower() == choice.lower():
            return choice
    raise ArgumentError(f"unknown `{name}` {value!r}; pass one of {', '.join(map(repr, choices))}")


def one_axis(name: str, axis: Any, shape: Sequence[int]) -> int:
    """Returns `axis` as a non-negative index into `shape`."""
    if not isinstance(axis, int):
        raise ArgumentTypeError(f"`{name}` must be an int, got {axis!r}")
    if not -len(shape) <= axis < len(shape):
        fix = f"a value from {-len(shape)} to {len(shape) - 1}" if shape else "an array with axes"
        raise ArgumentError(f"`{name}` {axis} is out of range for shape {tuple(shape)}; pass {fix}")
    return axis % len(shape)


def many_axes(name: str, axis: Axes, shape: Sequence[int]) -> tuple[int, ...]:
    """Returns `axis` as sorted, non-negative indices into `shape`. None means all axes."""
    if axis is None:
        return tuple(range(len(shape)))
    axes = [one_axis(name, a, shape) for a in (axis if isinstance(axis, tuple) else (axis,))]
    if len(set(axes)) < len(axes):
        raise ArgumentError(f"`{name}` {axis} repeats an axis of shape {shape}; list each once")
    return tuple(sorted(axes))


def below_limit(name: str, sizes: T) -> T:
    """Checks that a size, or each in nested sequences, is below 2**31. Symbolic sizes pass."""
    if any(isinstance(n, int | np.integer) and n >= SIZE_LIMIT for n in jax.tree.leaves(sizes)):
        raise ArgumentError(f"`{name}` is {sizes!r}; sizes and counts must be below 2**31")
    return sizes


def checked_count(name: str, count: Any, least: int = 0) -> int:
    """Checks that a size or count is an int from `least` to 2**31 - 1."""
    if not isinstance(count, int | np.integer) or count < least:
        raise ArgumentError(f"`{name}` is {count!r}; pass an int of at least {least}")
    return below_limit(name, int(count))


def scalar(name: str, value: ArrayLike, dtype: DTypeLike) -> Array:
    """Converts a real number, traced or not, to a scalar of `dtype`."""
    value = real(name, value)
    if value.ndim:
        raise ArgumentError(f"`{name}` must be a scalar, got shape {value.shape}")
    return value.astype(dtype)


def decaying_scalar(name: str, value: ArrayLike, dtype: DTypeLike) -> Array:
    """Like `scalar`, for a value that a schedule may decay to 0. Rounding below 0 is undone."""
    return snap_to_zero(scalar(name, value, dtype))


def boolean(name: str, value: ArrayLike) -> Array:
    """Converts `value` to an array, and checks that it holds bools."""
    value = as_array(name, value)
    if value.dtype != jnp.bool_:
        raise ArgumentTypeError(
            f"`{name}` must be boolean, got dtype {value.dtype}; pass `{name} != 0`"
        )
    return value


def broadcastable(name: str, value: Array, shape: Sequence[int]) -> Array:
    """Checks that `value` broadcasts to `shape`, and adds leading axes to give it that rank."""
    padded = (1,) * (len(shape) - value.ndim) + value.shape
    if len(padded) > len(shape) or any(n not in (1, m) for n, m in zip(padded, shape, strict=True)):
        raise ArgumentError(
            f"`{name}` of shape {value.shape} does not broadcast to {tuple(shape)}; "
            "give it that shape, with 1 for the axes along which it repeats"
        )
    return value.reshape(padded)


def mask_for(x: Array, where: ArrayLike | None) -> Array | None:
    """Checks the `where` argument, and gives it the rank of `x`."""
    return None if where is None else broadcastable("where", boolean("where", where), x.shape)


def checked_chunk_size(chunk_size: Any) -> int | None:
    if chunk_size is None:
        return None
    if isinstance(chunk_size, bool) or not isinstance(chunk_size, int | np.integer):
        raise ArgumentTypeError(f"`chunk_size` is {chunk_size!r}; pass a Python int, or None")
    if chunk_size < 1:
        raise ArgumentError(f"`chunk_size` is {chunk_size}; pass at least 1, or None")
    return int(chunk_size)


def as_list(name: str, items: Any) -> list[Any]:
    """Lists the items of a sequence, or the rows of an array. There must be at least one."""
    if (
        not isinstance(items, Iterable)
        or isinstance(items, Mapping | str)
        or getattr(items, "ndim", 1) == 0
    ):
        raise ArgumentTypeError(f"`{name}` is a {type(items).__name__}; pass a list")
    if not (items := list(items)):
        raise ArgumentError(f"`{name}` is empty; pass a list with at least one item")
    return items


def as_arrays(name: str, items: Any) -> list[Array]:
    """Like `as_list`, but converts each item to an array."""
    return [as_array(name, item) for item in as_list(name, items)]


def function(name: str, value: Any) -> Callable:
    if not callable(value):
        raise ArgumentTypeError(f"`{name}` is a {type(value).__name__}; pass a function")
    return value
