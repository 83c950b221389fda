"""Arithmetic that is tuned for the CPU, and is the plain operation on any other platform."""

from jax import Array

from fnops._tuning.hints import keep_fused


def divide(a: Array | float, b: Array) -> Array:
    """`a / b`, for a quotient that is read several times. XLA does not write it to memory."""
    return keep_fused(a / b)
