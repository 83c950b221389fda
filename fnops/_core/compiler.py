"""Hints to JAX and XLA. They change speed and memory, never a result."""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax import Array, lax

F = TypeVar("F", bound=Callable)


def recomputed(function: F) -> F:
    """Makes the backward pass keep only the arguments of `function`, and none of its insides."""
    return jax.checkpoint(function, prevent_cse=False)  # pyright: ignore[reportReturnType]


def unshared(x: Array, use: int) -> Array:
    """A copy of a small array that XLA on the CPU cannot merge with that of another `use`.

    The CPU fuses an expression into a sum only if nothing else reads it. Otherwise it writes the
    expression, or even a broadcast, to memory at full size, which costs more than the sum. Giving
    each sum its own copy of the small operands keeps their expressions apart.
    """
    return lax.platform_dependent(
        x, cpu=lambda x: lax.optimization_barrier((x, use))[0], default=lambda x: x
    )
