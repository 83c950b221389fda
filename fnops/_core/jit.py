"""The decorator that turns a function into a public, jitted op."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from fnops._core.errors import ArgumentTypeError, blame

P = ParamSpec("P")
R = TypeVar("R")


def op(
    *,
    static: Collection[str] = (),
    flags: Collection[str] = (),
    trees: Collection[str] = (),
    prepare: Mapping[str, Callable[[str, Any], Any]] | None = None,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Jits a function, keeping its signature for type checkers.

    Every argument not named below is traced as one array, defaults included, so that changing a
    number never recompiles. Argument errors are prefixed with the function's name.

    Args:
        static: Shapes, axes and options. Lists and arrays arrive as tuples.
        flags: Arguments that are static when they are bools, and traced otherwise.
        trees: Pytrees, which are traced as they are.
        prepare: Functions of an argument's name and value that run before tracing. What they
            return is static if it is a string, and otherwise traced as a pytree.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        name = function.__name__
        signature = inspect.signature(function)

        def call(options: tuple[tuple[str, Any], ...], operands: dict[str, Any]) -> R:
            return function(**dict(options), **operands)  # pyright: ignore[reportCallIssue]

        call.__name__ = call.__qualname__ = name  # What jaxprs and profiles show.
        jitted = jax.jit(call, static_argnums=0)

        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            options, operands = [], {}
            with blame(name):
                for key, value in _bind(signature, args, kwargs).items():
                    if prepare and key in prepare:
                        value = prepare[key](key, value)
                        if isinstance(value, str):
                            options.append((key, value))
                        else:
                            operands[key] = value
                    elif key in static or (key in flags and isinstance(value, bool | np.bool_)):
                        options.append((key, _freeze(key, value)))
                    elif key in trees or _is_traceable(value):
                        operands[key] = value
                    else:
                        operands[key] = as_array(key, value)
                return jitted(tuple(options), operands)

        return wrapper

    return decorate


def as_array(name: str, value: Any) -> jax.Array:
    """`jnp.asarray`, with an error that names the argument."""
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise ArgumentTypeError(
            f"`{name}` must be an array or convertible to one, got {type(value).__name__} ({error})"
        ) from None


def _is_traceable(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind not in "OSU"
    return value is None or isinstance(value, jax.Array | float | int)


def _bind(signature: inspect.Signature, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentTypeError(str(error)) from None
    bound.apply_defaults()
    return bound.arguments


def _freeze(name: str, value: Any) -> Any:
    """Makes a static argument hashable."""
    if isinstance(value, Tracer):
        raise ArgumentTypeError(
            f"`{name}` shapes the computation and cannot be traced; pass a Python value, and list "
            "it in `static_argnames` if it is an argument of your jitted function"
        )
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(_freeze(name, item) for item in value)
    if isinstance(value, float | set | dict):
        # Refused here because jit's cache takes 2.0 for 2, and would skip a later check.
        raise ArgumentTypeError(
            f"`{name}` cannot hold the {type(value).__name__} {value!r}; "
            "sizes and axes are ints or tuples of ints, and options are strings"
        )
    return value
