"""The setting that names the current implementation. It is part of jit's cache key."""

import functools
import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

P = ParamSpec("P")
R = TypeVar("R")

NAMES = ("auto", "reference", "cpu", "gpu")


def checked_name(origin: str, name: Any) -> str:
    """Returns the entry of `NAMES` that `name` means. An error says that it came from `origin`."""
    if isinstance(name, str) and (normalized := name.strip().lower()) in NAMES:
        return normalized
    raise ValueError(f"{origin} is {name!r}; pass one of {', '.join(map(repr, NAMES))}")


IMPLEMENTATION = jax.make_user_context(
    checked_name("FNOPS_IMPLEMENTATION", os.environ.get("FNOPS_IMPLEMENTATION") or "auto")
)


def pin_implementation(function: Callable[P, R]) -> Callable[P, R]:
    """Makes `function` run under the current implementation, however late JAX traces it."""
    name = IMPLEMENTATION.value

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with IMPLEMENTATION(name):
            return function(*args, **kwargs)

    return call
