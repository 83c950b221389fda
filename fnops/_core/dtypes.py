"""Which dtype an op computes in, and which it returns."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from fnops._core.errors import ArgumentTypeError
from fnops._core.integers import as_real
from fnops._core.op import as_array
from fnops._core.transfers import allows_scalar_transfers


def real(name: str, x: ArrayLike) -> Array:
    """`x` as an array of floats, integers or bools."""
    x = as_array(name, x)
    if not any(jnp.issubdtype(x.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        raise ArgumentTypeError(f"`{name}` must be real, got dtype {x.dtype}; pass a float array")
    return x


def floating(name: str, x: ArrayLike) -> Array:
    """`x` as an array of floats. Integers and bools become float32, or float64 if 64 bits wide."""
    x = real(name, x)
    return x.astype(x.dtype if jnp.issubdtype(x.dtype, jnp.floating) else wide_dtype(x.dtype))


def inexact(name: str, x: ArrayLike) -> Array:
    """As `floating`, but `x` may also be complex."""
    x = as_array(name, x)
    return x if jnp.iscomplexobj(x) else floating(name, x)


def wide_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype to compute in: at least float32."""
    dtype = np.dtype(dtype)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return dtype
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64 if dtype.itemsize > 4 else np.float32))


def widen(x: Array) -> Array:
    """`x` in at least float32."""
    return x.astype(wide_dtype(x.dtype))


def widen_alike(*arrays: Array) -> list[Array]:
    """The arrays at one precision, of at least float32. Complex ones stay complex.

    Integers and Python numbers follow the float arrays, if there are any.
    """
    floats = [x for x in arrays if jnp.issubdtype(x.dtype, jnp.inexact)]
    deciding = [x for x in floats if not jax.typeof(x).weak_type] or floats or arrays
    double = any(jnp.finfo(wide_dtype(x.dtype)).bits > 32 for x in deciding)
    kinds = (np.float64, np.complex128) if double else (np.float32, np.complex64)
    return [x.astype(kinds[jnp.iscomplexobj(x)]) for x in arrays]


@allows_scalar_transfers
def common_dtype(*arrays: Array | DTypeLike) -> np.dtype:
    """`jnp.result_type`, also under strict promotion."""
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(*arrays)


def parameter(name: str, x: Any) -> Array:
    """`x` as a float array. Python numbers stay weakly typed, and so follow what they meet."""
    if x is None:
        raise ArgumentTypeError(f"`{name}` is None; pass a number or an array")
    if isinstance(x, Array) and jnp.issubdtype(x.dtype, jnp.floating):
        return x
    x = real(name, float(as_real(name, x)) if isinstance(x, int) else x)
    if jnp.issubdtype(x.dtype, jnp.floating):
        return x
    with jax.numpy_dtype_promotion("standard"):
        return x * 1.0
