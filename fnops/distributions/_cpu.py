"""Arithmetic that is tuned for the CPU, and is the plain operation on any other platform."""

from jax import Array

from fnops._special.arithmetic import safe_reciprocal
from fnops._tuning.hints import keep_fused


def divide(a: Array | float, b: Array) -> Array:
    """`a / b`, for a quotient that is read several times. XLA does not write it to memory.

    `a * safe_reciprocal(b)` would not do: the reciprocal of a `b` above 8.5e37 is flushed to 0.
    """
    return keep_fused(a / b)


def two_reciprocals(x: Array) -> tuple[Array, Array]:
    """`safe_reciprocal(x)` for each of two results. XLA would write a shared one to memory."""
    return safe_reciprocal(x), -safe_reciprocal(-x)
