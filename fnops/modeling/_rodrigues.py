"""Rotation matrices from axis-angle vectors."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import floating, widen
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import masked
from fnops._sharding.explicit import replicate_axes
from fnops._special.series import by_precision, polynomial


def _rotation_matrix(axis_angle: Array) -> Array:
    """Rodrigues' formula, through the unit quaternion `(cos(t / 2), sin(t / 2) * axis)`."""
    half = axis_angle / 2
    w, sinc = _cos_and_sinc(jnp.sum(half * half, -1))
    x, y, z = jnp.unstack(half * sinc[..., None], axis=-1)
    entries = [
        *(1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        *(2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        *(2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    ]
    return jnp.stack(entries, -1).reshape(*axis_angle.shape, 3)


def _cos_and_sinc(t_squared: Array) -> tuple[Array, Array]:
    """`cos(t)` and `sin(t) / t`. Near 0 they are Taylor series in `t**2`, which need no root."""
    is_small, orders = t_squared < 1, range(by_precision(t_squared, 7, 11))
    small_square, t = masked(is_small, t_squared), jnp.sqrt(jnp.where(is_small, 1, t_squared))
    cos = polynomial(small_square, [(-1) ** k / math.factorial(2 * k) for k in orders])
    sinc = polynomial(small_square, [(-1) ** k / math.factorial(2 * k + 1) for k in orders])
    return jnp.where(is_small, cos, jnp.cos(t)), jnp.where(is_small, sinc, jnp.sin(t) / t)


@op()
def rodrigues(axis_angle: ArrayLike) -> Array:
    """The rotation `I + sin(t) / t * K + (1 - cos(t)) / t**2 * K @ K` by `t = |axis_angle|`.

    `K @ v` is `cross(axis_angle, v)`, so `R @ v` turns `v` counter-clockwise about the axis, as in
    OpenCV and SciPy. Near 0 a series takes over, so the value and derivatives of every order are
    right there, with no epsilon.

    Args:
        axis_angle: Of shape `(..., 3)`: the axis, scaled by the angle in radians.

    Returns:
        Matrices of shape `(..., 3, 3)`, in the input's float dtype.

    Examples:
        >>> print(jax.jacobian(fnops.rodrigues)(jnp.zeros(3))[1, 0] + 0)
        [0. 0. 1.]
    """
    axis_angle = floating("axis_angle", axis_angle)
    if axis_angle.shape[-1:] != (3,):
        raise ArgumentError(f"`axis_angle` has shape {axis_angle.shape}; pass (..., 3)")
    vectors = replicate_axes(widen(axis_angle), axis_angle.ndim - 1)
    return _rotation_matrix(vectors).astype(axis_angle.dtype)
