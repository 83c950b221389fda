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
    """Converts `x` to an array, and checks that it holds floats, integers or bools."""
    x = as_array(name, x)
    if not any(jnp.issubdtype(x.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        raise ArgumentTypeError(f"`{name}` must be real, got dtype {x.dtype}; pass a float array")
    return x


def floating(name: str, x: ArrayLike) -> Array:
    """Converts `x` to floats. Integers and bools become float32, or float64 if 64 bits wide."""
    x = real(name, x)
    return x.astype(x.dtype if jnp.issubdtype(x.dtype, jnp.floating) else wide_dtype(x.dtype))


def inexact(name: str, x: ArrayLike) -> Array:
    """Like `floating`, but `x` may also be complex."""
    x = as_array(name, x)
    return x if jnp.iscomplexobj(x) else floating(name, x)


def wide_dtype(dtype: DTypeLike) -> np.dtype:
    """Returns the dtype to compute in, which is at least float32."""
    dtype = np.dtype(dtype)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return dtype
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64 if dtype.itemsize > 4 else np.float32))


def widen(x: Array) -> Array:
    """Casts `x` to at least float32."""
    return x.astype(wide_dtype(x.dtype))


def widen_alike(*arrays: Array) -> list[Array]:
    """Casts the arrays to one precision, of at least float32. Complex ones stay complex.

    Integers and Python numbers follow the float arrays, if there are any.
    """
    floats = [x for x in arrays if jnp.issubdtype(x.dtype, jnp.inexact)]
    strong = [x for x in floats if not jax.typeof(x).weak_type]
    is_double = any(jnp.finfo(wide_dtype(x.dtype)).bits > 32 for x in strong or floats or arrays)
    float_, complex_ = (np.float64, np.complex128) if is_double else (np.float32, np.complex64)
    return [x.astype(complex_ if jnp.iscomplexobj(x) else float_) for x in arrays]


@allows_scalar_transfers
def common_dtype(*arrays: Array | DTypeLike) -> np.dtype:
    """Like `jnp.result_type`, but works under strict promotion too."""
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(*arrays)


def parameter(name: str, x: Any) -> Array:
    """Converts `x` to floats. Python numbers stay weakly typed, so other operands set the dtype."""
    if x is None:
        raise ArgumentTypeError(f"`{name}` is None; pass a number or an array")
    if isinstance(x, Array) and jnp.issubdtype(x.dtype, jnp.floating):
        return x
    x = real(name, float(as_real(name, x)) if isinstance(x, int) else x)
    if jnp.issubdtype(x.dtype, jnp.floating):
        return x
    with jax.numpy_dtype_promotion("standard"):
        return x * 1.0
