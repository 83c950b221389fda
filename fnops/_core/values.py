"""What happens to wrong and masked values, which are known only at run time."""

import jax.numpy as jnp
from jax import Array

from fnops._core.report import reported


def nan_unless(valid: Array, x: Array, message: str) -> Array:
    """`x`, with NaN in value and gradient where `valid` fails, and `message` under checkify.

    A product is needed: `where(valid, x, nan)` has gradient 0, which would hide the mistake.
    """
    one = reported(valid, message).astype(x.dtype)
    return x * (one / one)  # A literal NaN would trip `jax_debug_nans` on valid input.


def masked(where: Array | None, x: Array) -> Array:
    """`x`, with 0 in value and gradient where the mask is off, whatever it held."""
    return x if where is None else jnp.where(where, x, jnp.zeros((), x.dtype))


def both(first: Array | None, second: Array) -> Array:
    """The conjunction of two masks. None keeps everything."""
    return second if first is None else first & second
