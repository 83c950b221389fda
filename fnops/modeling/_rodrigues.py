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
    half = replicate_axes(widen(axis_angle), axis_angle.ndim - 1) / 2
    w, scale = _cos_and_sinc(jnp.sum(half * half, -1))
    x, y, z = jnp.unstack(half * scale[..., None], axis=-1)  # With `w`, a unit quaternion.
    entries = [
        *(1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        *(2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        *(2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    ]
    return jnp.stack(entries, -1).reshape(*axis_angle.shape, 3).astype(axis_angle.dtype)


def _cos_and_sinc(square: Array) -> tuple[Array, Array]:
    """`cos(t)` and `sin(t) / t`, which are smooth functions of `square = t**2`."""
    small, terms = square < 1, range(by_precision(square, 7, 11))
    near, far = masked(small, square), jnp.sqrt(jnp.where(small, 1, square))
    cos, sinc = (
        polynomial(near, [(-1) ** k / math.factorial(2 * k + odd) for k in terms]) for odd in (0, 1)
    )
    return jnp.where(small, cos, jnp.cos(far)), jnp.where(small, sinc, jnp.sin(far) / far)
