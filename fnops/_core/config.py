"""The name of the implementation in force, which is part of jit's cache key."""

import functools
import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

P = ParamSpec("P")
R = TypeVar("R")

NAMES = ("auto", "reference", "cpu", "gpu")


def checked_name(origin: str, name: Any) -> str:
    if isinstance(name, str) and (plain := name.strip().lower()) in NAMES:
        return plain
    raise ValueError(f"{origin} is {name!r}; pass one of {', '.join(map(repr, NAMES))}")


IMPLEMENTATION = jax.make_user_context(
    checked_name("FNOPS_IMPLEMENTATION", os.environ.get("FNOPS_IMPLEMENTATION") or "auto")
)


def pin_implementation(function: Callable[P, R]) -> Callable[P, R]:
    """`function` under the implementation that is in force now, whenever JAX gets to trace it."""
    name = IMPLEMENTATION.value

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with IMPLEMENTATION(name):
            return function(*args, **kwargs)

    return call
