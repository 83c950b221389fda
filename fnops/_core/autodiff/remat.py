"""Recomputing a function in the backward pass."""

from collections.abc import Callable
from typing import TypeVar

from fnops._compat.remat3 import checkpoint

F = TypeVar("F", bound=Callable)


def remat(function: F) -> F:
    """Makes the backward pass keep only the arguments of `function`, and recompute the rest."""
    return checkpoint(function, prevent_cse=False)
