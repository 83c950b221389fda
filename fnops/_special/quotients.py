"""Quotients and logarithms whose derivatives neither overflow early nor cancel.

JAX differentiates `1 / x` through `x**-2`, which overflows float32 once `x` is below 1e-19.
"""

import jax.numpy as jnp
from jax import Array

from fnops._core.autodiff.custom_jvp import custom_jvp


@custom_jvp
def safe_reciprocal(x: Array) -> Array:
    """`1 / x`, and 0 with all its derivatives at 0. A subnormal number counts as 0 on a GPU too."""
    zero = jnp.abs(x) < jnp.finfo(x.dtype).tiny
    return jnp.where(zero, 0, 1 / jnp.where(zero, 1, x))


safe_reciprocal.defjvps(lambda dx, y, _: -(dx * y) * y)


@custom_jvp
def safe_log(x: Array) -> Array:
    """`log(x)`, with all derivatives 0 at 0."""
    return jnp.log(x)


safe_log.defjvps(lambda dx, _, x: dx * safe_reciprocal(x))


@custom_jvp
def fraction(part: Array, rest: Array) -> Array:
    """`part / (part + rest)` for amounts that are not negative, and 0 if both are 0."""
    total = part + rest
    return part / jnp.where(total == 0, 1, total)


fraction.defjvps(
    lambda d, _, part, rest: d * (fraction(rest, part) * safe_reciprocal(part + rest)),
    lambda d, y, part, rest: -d * (y * safe_reciprocal(part + rest)),
)
