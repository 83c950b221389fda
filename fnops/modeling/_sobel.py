"""Edge strength by the Sobel operator."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.dtypes import floating, widen
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._sharding.explicit import replicate_axes
from fnops._special.arithmetic import safe_reciprocal, scaled_square
from fnops._special.magnitudes import pow2_scale


def _edge_strength(images: Array, y_axis: int, x_axis: int) -> Array:
    widths = [(1, 1) if axis in (y_axis, x_axis) else (0, 0) for axis in range(images.ndim)]
    padded = jnp.pad(images, widths, mode="reflect")
    return _hypot(_sobel_filter(padded, x_axis, y_axis), _sobel_filter(padded, y_axis, x_axis))


def _sobel_filter(padded: Array, derivative_axis: int, smoothing_axis: int) -> Array:
    """`[-1, 0, 1]` along one axis, and `[1, 2, 1]` along the other.

    Subtracting first keeps the digits of a faint edge on a bright background.
    """
    before, _, after = _neighbours(padded, derivative_axis)
    first, middle, last = _neighbours(after - before, smoothing_axis)
    return first + 2 * middle + last


@op()
def sobel_magnitude(images: ArrayLike) -> Array:
    """`sqrt(gx**2 + gy**2)` for each channel, from the filters `[1, 2, 1] x [-1, 0, 1]`.

    The filters are not normalized, and the border is padded as by `jnp.pad(mode="reflect")`. Where
    an image is flat the result is exactly 0, and so are its derivatives, which for the plain square
    root are NaN.

    Args:
        images: Of shape `(..., height, width, channels)`.

    Returns:
        An array of the same shape and float dtype.

    Examples:
        >>> step = jnp.array([[0.0, 0.0, 1.0, 1.0]])[..., None]
        >>> print(fnops.sobel_magnitude(step).ravel())
        [0. 4. 4. 0.]
    """
    images = floating("images", images)
    if images.ndim < 3:
        raise ArgumentError(
            f"`images` has shape {images.shape}; pass (..., height, width, channels), as "
            "`images[..., None]` for one channel"
        )
    if 0 in images.shape:
        return images
    y_axis, x_axis = images.ndim - 3, images.ndim - 2
    wide = replicate_axes(widen(images), y_axis, x_axis)
    return _edge_strength(wide, y_axis, x_axis).astype(images.dtype)


def _neighbours(x: Array, axis: int) -> list[Array]:
    """The three taps of a filter along `axis`."""
    return [lax.slice_in_dim(x, i, x.shape[axis] - 2 + i, axis=axis) for i in range(3)]


@custom_jvp
def _hypot(a: Array, b: Array) -> Array:
    """`sqrt(a**2 + b**2)` at any magnitude. All its derivatives are 0 at the origin."""
    scale = pow2_scale(jnp.maximum(jnp.abs(a), jnp.abs(b)))
    return jnp.sqrt(scaled_square(a, scale) + scaled_square(b, scale)) / scale


@_hypot.defjvp
def _hypot_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    norm = _hypot(a, b)
    return norm, a * safe_reciprocal(norm) * da + b * safe_reciprocal(norm) * db
