"""The base class of the built-in bijectors, which checks and promotes their arguments."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter
from fnops._core.errors import error_context
from fnops._core.promotion import promote
from fnops._core.shapes import broadcast_shape
from fnops._core.values import nan_unless
from fnops.bijectors._bijector import Bijector


class Elementwise(Bijector):
    """A subclass defines each of the four public methods under its name with an underscore.

    Those run under `jit`, and see parameters and input of one rank and one dtype.
    """

    def forward(self, x: ArrayLike) -> Array:
        return restore_half_precision(self._call("forward", "x", x), x)

    def inverse(self, y: ArrayLike) -> Array:
        return restore_half_precision(self._call("inverse", "y", y), y)

    def forward_log_det_jacobian(self, x: ArrayLike) -> Array:
        return self._call("forward_log_det_jacobian", "x", x)

    def inverse_log_det_jacobian(self, y: ArrayLike) -> Array:
        return self._call("inverse_log_det_jacobian", "y", y)

    def _forward_increases(self) -> Array | bool:
        return True

    def _call(self, method: str, name: str, value: ArrayLike) -> Array:
        with error_context(f"{type(self).__name__}.{method}"):
            value = parameter(name, value)
            shapes = {field: jnp.shape(x) for field, x in vars(self).items()}
            broadcast_shape(**shapes, **{name: value.shape})
        return _apply(self, method, value)


def restore_half_precision(result: Array, x: ArrayLike) -> Array:
    """Casts `result` to the dtype of `x`, if that is an array of half precision."""
    dtype = getattr(x, "dtype", result.dtype)
    is_half = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return result.astype(dtype) if is_half else result


@functools.partial(jax.jit, static_argnums=1)
def _apply(bijector: Elementwise, method: str, x: Array) -> Array:
    bijector, x = promote(bijector, x)
    formula: Callable[[Array], Array] = getattr(bijector, f"_{method}")
    low, high = bijector._forward_range()
    if method.startswith("inverse") and isinstance(low, float) and low > -jnp.inf:
        message = f"{type(bijector).__name__}: `y` must be from {low} to {high}"
        x = nan_unless((x >= low) & (x <= high), x, message)
    return formula(x)
