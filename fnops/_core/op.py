"""The decorator that turns a function into a public, jitted op."""

import functools
import inspect
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.integers import SIZE_LIMIT, as_real, check_integers, overflows
from fnops._core.transfers import allows_scalar_transfers

P = ParamSpec("P")
R = TypeVar("R")
Options = tuple[tuple[str, Any], ...]  # Static arguments, as hashable (name, value) pairs.


def op(
    *,
    static: Collection[str] = (),
    flags: Collection[str] = (),
    trees: Collection[str] = (),
    integers: Collection[str] = (),
    prepare: Mapping[str, Callable[[str, Any], Any]] | None = None,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Jits a function, keeping its signature for type checkers.

    Every argument not named below is traced as one array, defaults included, so that changing a
    number never recompiles. Argument errors are prefixed with the function's name.

    Args:
        static: Shapes, axes and options. Lists and arrays arrive as tuples.
        flags: Arguments that are static when they are bools, and traced otherwise.
        trees: Pytrees, which are traced as they are.
        integers: Arrays whose integers must stay exact. In any other, an integer too large for JAX
            becomes a float.
        prepare: Functions of an argument's name and value that run before tracing. What they
            return is static if it is a string, and otherwise traced as a pytree.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        name, bind = function.__name__, _binder(inspect.signature(function))

        def call(options: Options, operands: dict[str, Any]) -> R:
            return function(**dict(options), **operands)  # pyright: ignore[reportCallIssue]

        call.__name__ = call.__qualname__ = name  # Jaxprs and profiles show this name.
        jitted = jax.jit(call, static_argnums=0)

        def split(arguments: dict[str, Any]) -> tuple[Options, dict[str, Any]]:
            """Separates the static options from the traced operands."""
            options, operands = [], {}
            for key, value in arguments.items():
                if prepare and key in prepare:
                    value = prepare[key](key, value)
                    if isinstance(value, str):
                        options.append((key, value))
                    else:
                        operands[key] = value
                elif key in static or (key in flags and isinstance(value, bool | np.bool_)):
                    options.append((key, _freeze(key, value)))
                elif key in trees:
                    operands[key] = jax.tree.map(functools.partial(as_real, key), value)
                elif value is None or isinstance(value, float | jax.Array):
                    operands[key] = value
                else:
                    if key in integers:
                        check_integers(key, value)
                    operands[key] = _as_operand(key, value)
            return tuple(options), operands

        @allows_scalar_transfers
        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            with error_context(name):
                options, operands = split(bind(args, kwargs))
                try:
                    return jitted(options, operands)
                except Exception as error:
                    _raise_if_caused_by_arguments(error, operands)
                    raise

        return wrapper

    return decorate


def as_array(name: str, value: Any) -> jax.Array:
    """Like `jnp.asarray`, but its error names the argument, and huge integers become floats."""
    if isinstance(value, list | tuple):
        if any(map(overflows, jax.tree.leaves(value))):
            value = jax.tree.map(functools.partial(as_real, name), value)
        return _asarray(name, value)
    return _asarray(name, as_real(name, value))


def _asarray(name: str, value: Any) -> jax.Array:
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise ArgumentTypeError(
            f"`{name}` must be an array or convertible to one, got {type(value).__name__} ({error})"
        ) from None


def _as_operand(name: str, value: Any) -> Any:
    """Numbers and NumPy arrays stay on the host, from where `jit` takes them fastest."""
    is_numpy = isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSU"
    return as_real(name, value) if is_numpy or isinstance(value, int) else as_array(name, value)


def _raise_if_caused_by_arguments(error: Exception, operands: dict[str, Any]) -> None:
    """Replaces JAX's error with an argument error, if an operand's size or sharding caused it."""
    arrays = [(name, x) for name, tree in operands.items() for x in jax.tree.leaves(tree)]
    if isinstance(error, OverflowError):
        for name, x in arrays:
            if isinstance(size := math.prod(np.shape(x)), int) and size >= SIZE_LIMIT:
                raise ArgumentError(
                    f"`{name}` has shape {np.shape(x)}; sizes and counts must be below 2**31"
                ) from None
    if type(error).__name__ in ("ShardingTypeError", "DuplicateSpecError"):  # Neither is public.
        listing = ", ".join(f"`{name}` {jax.typeof(x)}" for name, x in arrays if np.ndim(x))
        raise ArgumentError(
            f"Explicit mesh axes split the arguments in a way that it cannot take: {listing}; "
            f"split them alike with `jax.sharding.reshard`. JAX says: {error}"
        ) from None


def _binder(signature: inspect.Signature) -> Callable[[tuple, dict[str, Any]], dict[str, Any]]:
    """Returns a function that maps a call's arguments, and the defaults, to their names.

    `signature.bind` is slow, so it checks each combination of count and keywords only once.
    """
    defaults = {name: parameter.default for name, parameter in signature.parameters.items()}

    @functools.cache
    def check(count: int, *keywords: str) -> None:
        try:
            signature.bind(*[None] * count, **dict.fromkeys(keywords))
        except TypeError as error:
            raise ArgumentTypeError(str(error)) from None

    def bind(args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
        check(len(args), *kwargs)
        return defaults | dict(zip(defaults, args, strict=False)) | kwargs

    return bind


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
        # jit's cache treats 2.0 as 2, so a check inside the jitted function might never run.
        raise ArgumentTypeError(
            f"`{name}` cannot hold the {type(value).__name__} {value!r}; "
            "sizes and axes are ints or tuples of ints, and options are strings"
        )
    return value
