"""What every bijector offers, and what the built-in ones share."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter, widen_alike
from fnops._core.errors import ArgumentTypeError, error_context
from fnops._core.node import Node
from fnops._core.shapes import broadcast_shape, same_rank
from fnops._core.values import nan_unless


class Bijector(Node):
    """The base of all bijectors. A subclass becomes a frozen dataclass and a pytree.

    To write your own, declare its parameters as fields, and define `forward`, `inverse` and
    `forward_log_det_jacobian`. It must act on each entry alone, and reach every real number.

    Examples:
        >>> class Sinh(fnops.bijectors.Bijector):
        ...     forward, inverse = staticmethod(jnp.sinh), staticmethod(jnp.arcsinh)
        ...
        ...     def forward_log_det_jacobian(self, x):
        ...         return jnp.log(jnp.cosh(x))
        >>> print(f"{Sinh().inverse_log_det_jacobian(1.0):.4f}")
        -0.3466
    """

    def forward(self, x: ArrayLike) -> Array:
        """`y = f(x)`."""
        raise NotImplementedError(f"{type(self).__name__} does not define `forward`")

    def inverse(self, y: ArrayLike) -> Array:
        """The `x` for which `f(x) = y`, or NaN if there is none."""
        raise NotImplementedError(f"{type(self).__name__} does not define `inverse`")

    def forward_log_det_jacobian(self, x: ArrayLike) -> Array:
        """`log |dy / dx|` for each entry."""
        name = type(self).__name__
        raise NotImplementedError(f"{name} does not define `forward_log_det_jacobian`")

    def inverse_log_det_jacobian(self, y: ArrayLike) -> Array:
        """`log |dx / dy|` for each entry."""
        return -self.forward_log_det_jacobian(self.inverse(y))

    def _links(self) -> list["Bijector"]:
        """The simplest steps of `forward`, in the order in which they apply."""
        return [self]

    def _range(self) -> tuple[float, float]:
        """What `forward` stays strictly between, for a bijector that is its own only link."""
        return -jnp.inf, jnp.inf

    def _increases(self) -> Array | bool:
        """Whether `forward` rises, for a bijector that is its own only link."""
        return jax.jvp(self.forward, (jnp.array(0.5),), (jnp.array(1.0),))[1] > 0

    def _log_det_gap(self, x: Array, other: Any, y: Array) -> Array:
        """`inverse_log_det_jacobian` at `x`, less that of a bijector of the same type at `y`."""
        logs = self.inverse_log_det_jacobian(x), other.inverse_log_det_jacobian(y)
        return jnp.subtract(*same_rank(*widen_alike(*logs)))

    def _inverse_gap(self, x: Array, other: Any, y: Array, gap: Array) -> Array:
        """The same for `inverse`, given `x - y` more precisely as `gap`."""
        return jnp.subtract(*aligned(self.inverse(x), other.inverse(y)))

    def _domain(self) -> tuple[float, float]:
        """What `inverse` stays strictly between, for a bijector that is its own only link."""
        return -jnp.inf, jnp.inf


class Formula(Bijector):
    """A bijector whose private methods see parameters and input of one dtype and rank."""

    def forward(self, x: ArrayLike) -> Array:
        return in_dtype_of(self._run("forward", "x", x), x)

    def inverse(self, y: ArrayLike) -> Array:
        return in_dtype_of(self._run("inverse", "y", y), y)

    def forward_log_det_jacobian(self, x: ArrayLike) -> Array:
        return self._run("forward_log_det_jacobian", "x", x)

    def inverse_log_det_jacobian(self, y: ArrayLike) -> Array:
        return self._run("inverse_log_det_jacobian", "y", y)

    def _increases(self) -> Array | bool:
        return True

    def _run(self, method: str, name: str, value: ArrayLike) -> Array:
        with error_context(f"{type(self).__name__}.{method}"):
            value = parameter(name, value)
            shapes = {field: jnp.shape(x) for field, x in vars(self).items()}
            broadcast_shape(**shapes, **{name: value.shape})
        return _apply(self, method, value)


def aligned(*trees: Any) -> Any:
    """Bijectors and arrays, all in one dtype of at least float32 and of one rank."""
    leaves, structure = jax.tree.flatten(trees)
    return structure.unflatten(same_rank(*widen_alike(*map(jnp.asarray, leaves))))


def in_dtype_of(result: Array, x: ArrayLike) -> Array:
    """`result` in the dtype of `x`, if that is an array of half precision."""
    dtype = getattr(x, "dtype", result.dtype)
    is_half = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return result.astype(dtype) if is_half else result


def checked_bijector(name: str, value: Any) -> Bijector:
    if not isinstance(value, Bijector):
        found = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
        raise ArgumentTypeError(f"`{name}` is {found}; pass a bijector such as `Exp()`")
    return value


@functools.partial(jax.jit, static_argnums=1)
def _apply(bijector: Formula, method: str, x: Array) -> Array:
    bijector, x = aligned(bijector, x)
    formula: Callable[[Array], Array] = getattr(bijector, f"_{method}")
    low, high = bijector._range()
    if method.startswith("inverse") and low > -jnp.inf:
        message = f"{type(bijector).__name__}: `y` must be from {low} to {high}"
        x = nan_unless((x >= low) & (x <= high), x, message)
    return formula(x)
