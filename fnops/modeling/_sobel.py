"""Edge strength by the Sobel operator."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.dtypes import floating, widen
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._sharding.explicit import replicate_axes
from fnops._special.magnitudes import pow2_scale
from fnops._special.quotients import safe_reciprocal
from fnops._special.squares import scaled_square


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
    down, across = images.ndim - 3, images.ndim - 2
    widths = [(0, 0)] * down + [(1, 1), (1, 1), (0, 0)]
    padded = jnp.pad(replicate_axes(widen(images), down, across), widths, mode="reflect")
    return _hypot(_slope(padded, across, down), _slope(padded, down, across)).astype(images.dtype)


def _slope(padded: Array, along: int, beside: int) -> Array:
    """Subtracting first keeps the digits of a faint edge on a bright ground."""
    before, _, after = _neighbours(padded, along)
    first, middle, last = _neighbours(after - before, beside)
    return first + 2 * middle + last


def _neighbours(x: Array, axis: int) -> list[Array]:
    return [lax.slice_in_dim(x, i, x.shape[axis] - 2 + i, axis=axis) for i in range(3)]


@custom_jvp
def _hypot(a: Array, b: Array) -> Array:
    shrink = pow2_scale(jnp.maximum(jnp.abs(a), jnp.abs(b)))
    return jnp.sqrt(scaled_square(a, shrink) + scaled_square(b, shrink)) / shrink


@_hypot.defjvp
def _hypot_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    size = _hypot(a, b)
    return size, a * safe_reciprocal(size) * da + b * safe_reciprocal(size) * db
