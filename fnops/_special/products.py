"""Products that stay finite where a zero weight meets an infinity."""

import jax.numpy as jnp
from jax import Array

from fnops._core.autodiff.custom_jvp import custom_jvp


@custom_jvp
def multiply_no_nan(weight: Array, x: Array) -> Array:
    """`weight * x`, and exactly 0 where `weight` is 0, even if `x` is infinite.

    If XLA sees a constant weight of 0, it does not compute `x` at all.
    """
    return weight * jnp.where(weight == 0, 0, x)


@multiply_no_nan.defjvp
def _multiply_no_nan_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (weight, x), (dweight, dx) = primals, tangents
    # An infinite factor would turn the zero tangent of the other into NaN.
    finite_weight, finite_x = (jnp.where(jnp.isinf(a), 0, a) for a in primals)
    return multiply_no_nan(weight, x), finite_weight * dx + dweight * finite_x


def scale_tangent(partial: Array, tangent: Array) -> Array:
    """`partial * tangent`, but 0 for a zero tangent or cotangent even if `partial` is infinite.

    To stay linear in the tangent, it spells infinity as the product of two finite numbers.
    """
    largest = jnp.finfo(partial.dtype).max
    infinite = jnp.isinf(partial)
    finite_partial = jnp.where(infinite, jnp.sign(partial) * largest, partial)
    return tangent * finite_partial * jnp.where(infinite, largest, 1)
