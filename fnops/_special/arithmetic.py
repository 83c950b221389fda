"""Products, quotients and squares whose values and derivatives stay finite at 0 and at infinity."""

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


@custom_jvp
def safe_reciprocal(x: Array) -> Array:
    """`1 / x`, and 0 with all its derivatives at 0. A subnormal number counts as 0 on a GPU too.

    JAX differentiates `1 / x` through `x**-2`, which overflows float32 once `x` is below 1e-19.
    """
    zero = jnp.abs(x) < jnp.finfo(x.dtype).tiny
    return jnp.where(zero, 0, 1 / jnp.where(zero, 1, x))


safe_reciprocal.defjvps(lambda dx, y, _: -(dx * y) * y)


@custom_jvp
def fraction(part: Array, rest: Array) -> Array:
    """`part / (part + rest)` for amounts that are not negative, and 0 if both are 0."""
    total = part + rest
    return part / jnp.where(total == 0, 1, total)


fraction.defjvps(
    lambda d, _, part, rest: d * (fraction(rest, part) * safe_reciprocal(part + rest)),
    lambda d, y, part, rest: -d * (y * safe_reciprocal(part + rest)),
)


def abs_square(x: Array) -> Array:
    """`|x|**2`, which is real, and smooth at 0."""
    return x.real * x.real + x.imag * x.imag if jnp.iscomplexobj(x) else x * x


def scaled_square(x: Array, scale: Array | float) -> Array:
    """`|x * scale|**2`, where the square of either factor alone may be out of range."""
    # Without the `maximum`, XLA would square the factors separately if `scale` is a constant.
    size = jnp.maximum(jnp.abs(x) * scale, 0)
    return size * size


def safe_sqrt(x: Array) -> Array:
    """The square root, with all derivatives 0 at 0."""
    zero = x == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, x)))
