"""Integers too large for JAX's dtypes. JAX raises an error on some, and silently wraps others."""

from typing import Any

import jax
import numpy as np

from fnops._core.errors import ArgumentError

SIZE_LIMIT = 2**31  # Sizes and counts stay below this, as indices and loop counters are int32.


def overflows(value: Any) -> bool:
    """Whether a Python int, or a NumPy integer or array of them, overflows its JAX dtype."""
    if isinstance(value, int):
        if -SIZE_LIMIT <= value < SIZE_LIMIT:
            return False
        info = np.iinfo(jax.dtypes.canonicalize_dtype(np.int64))
        return not info.min <= value <= info.max
    if not isinstance(value, np.ndarray | np.integer):
        return False
    if value.dtype.kind not in "iu" or value.itemsize < 8 or not value.size:
        return False
    narrow = jax.dtypes.canonicalize_dtype(value.dtype)
    return narrow != value.dtype and bool((value.astype(narrow) != value).any())


def as_real(name: str, value: Any) -> Any:
    """Converts `value` to float if it `overflows`, and otherwise returns it as it is."""
    if not overflows(value):
        return value
    if isinstance(value, np.ndarray):
        return value.astype(float)
    try:
        return float(value)
    except OverflowError:
        raise ArgumentError(f"`{name}` is an int beyond every float; pass `jnp.inf`") from None


def check_integers(name: str, value: Any) -> None:
    """Refuses integers that overflow. Use it for ids and others that must not become floats."""
    leaves = jax.tree.leaves(value) if isinstance(value, list | tuple) else [value]
    if any(map(overflows, leaves)) and not any(isinstance(x, float) for x in leaves):
        bits = 8 * jax.dtypes.canonicalize_dtype(np.int64).itemsize
        raise ArgumentError(
            f"`{name}` holds an integer beyond int{bits}; "
            f"pass values from -2**{bits - 1} to 2**{bits - 1} - 1"
        )
