"""Quotients and logarithms whose derivatives neither overflow early nor cancel.

JAX differentiates `1 / x` through `x**-2`, which leaves float32 once `x` is below 1e-19.
"""

import jax.numpy as jnp
from jax import Array

from fnops._core.rules import custom_jvp


@custom_jvp
def reciprocal(x: Array) -> Array:
    """`1 / x`, and 0 with all its derivatives at 0. A subnormal number counts as 0 on a GPU too."""
    zero = jnp.abs(x) < jnp.finfo(x.dtype).tiny
    return jnp.where(zero, 0, 1 / jnp.where(zero, 1, x))


reciprocal.defjvps(lambda dx, y, _: -(dx * y) * y)


@custom_jvp
def logarithm(x: Array) -> Array:
    """`log(x)`, with all derivatives 0 at 0."""
    return jnp.log(x)


logarithm.defjvps(lambda dx, _, x: dx * reciprocal(x))


@custom_jvp
def share(part: Array, rest: Array) -> Array:
    """`part / (part + rest)` for amounts that are not negative, and 0 if both are 0."""
    total = part + rest
    return part / jnp.where(total == 0, 1, total)


share.defjvps(
    lambda d, _, part, rest: d * (share(rest, part) * reciprocal(part + rest)),
    lambda d, y, part, rest: -d * (y * reciprocal(part + rest)),
)
