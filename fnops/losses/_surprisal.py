"""`-weight * log(x)` and the quotient in its derivative, for an `x` that may be 0.

Where the weight is 0 too, both are 0. For any other weight, they and their derivatives in `x` are
infinite, which is their limit.
"""

import jax.numpy as jnp
from jax import Array

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import masked
from fnops._special.arithmetic import multiply_no_nan, safe_reciprocal, scale_tangent
from fnops._special.logs import safe_log


def surprisal(weight: Array, x: Array, log: Array | None = None) -> Array:
    """`-weight * log(x)`. Pass `log` if it is known more precisely than `x` is."""
    return _surprisal(weight, x, safe_log(x) if log is None else log)


@custom_jvp
def _surprisal(weight: Array, x: Array, log: Array) -> Array:
    return multiply_no_nan(weight, -log)


_surprisal.defjvps(
    lambda dweight, _, weight, x, log: -dweight * masked(~jnp.isinf(log), log),
    lambda dx, _, weight, x, log: -scale_tangent(quotient(weight, x), dx),
    None,
)


@custom_jvp
def quotient(numerator: Array, x: Array) -> Array:
    """`numerator / x` for an `x` that is not negative, and 0 where the numerator is 0."""
    return numerator / jnp.where(numerator == 0, 1, jnp.abs(x))  # `x` may be -0.0.


quotient.defjvps(
    lambda dnumerator, _, numerator, x: dnumerator * safe_reciprocal(x),
    lambda dx, y, numerator, x: -scale_tangent(quotient(y, x), dx),
)
