"""Sums of squares at three scales. One of them is in range, however large or small the entries.

This is the method of Blue (ACM TOMS 4, 1978). No sum waits for another, so it reads the entries
once, and a mesh communicates once.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from fnops._core.shapes import is_larger
from fnops._special.arithmetic import scaled_square
from fnops._special.magnitudes import floor_pow2, pow2_reciprocal

# A CPU sums this many entries accurately in one loop. More loops would cost more to compile than
# they save.
MAX_LOOP_LENGTH = 4096


def square_sums(x: Array, axes: tuple[int, ...]) -> list[Array]:
    """The sums of squares of `x` as it is, scaled down, and scaled up."""
    return [jnp.sum(squares, axes) for squares in _squares(x)]


def fused_square_sums(x: Array, axes: tuple[int, ...]) -> list[Array]:
    """`square_sums` as one reduction. It is one kernel for three, but a mesh cannot reduce it."""

    def fused(x: Array) -> list[Array]:
        squares = _squares(x)
        zeros = [np.zeros((), squares[0].dtype)] * len(squares)
        return lax.reduce(squares, zeros, lambda a, b: list(map(lax.add, a, b)), axes)

    if not is_larger(math.prod(x.shape[axis] for axis in axes), MAX_LOOP_LENGTH):
        return fused(x)
    # A CPU adds these terms one after another, so a long sum would lose digits. That holds under
    # every implementation, and so the platform decides.
    return lax.platform_dependent(x, cpu=lambda x: square_sums(x, axes), default=fused)


@jax.jit  # Arrays of all shapes share a trace.
def root_in_range(unscaled: Array, scaled_down: Array, scaled_up: Array) -> tuple[Array, Array]:
    """The square root of whichever of the `square_sums` is in range, and the scale that it had."""
    scale = scale_for(unscaled)
    total = jnp.where(scale > 1, scaled_up, jnp.where(scale < 1, scaled_down, unscaled))
    return jnp.sqrt(total), scale


def scale_for(unscaled: Array) -> Array:
    """The factor on the entries that brings their sum of squares, `unscaled`, into range."""
    factor, threshold = scale_and_threshold(unscaled.dtype)
    scale = jnp.where(unscaled == jnp.inf, 1 / factor, jnp.where(unscaled < threshold, factor, 1))
    return scale.astype(unscaled.dtype)


@jax.jit
def renormalize(scaled: Array, scale: Array) -> tuple[Array, Array]:
    """The same `scaled / scale`, with the scale that takes it near 1, as in a `ScaledNorm`."""
    info, inverse = jnp.finfo(scaled.dtype), pow2_reciprocal(scale)
    norm = jnp.where(scaled == 0, 0, jnp.clip(scaled * inverse, info.tiny, info.max))
    new_scale = pow2_reciprocal(floor_pow2(norm))
    return scaled * (new_scale * inverse), new_scale


def scale_and_threshold(dtype: DTypeLike) -> tuple[float, float]:
    """The factor to scale up by, and the sum below which that is needed.

    In float32 they are 2**80 and 2**-60.
    """
    exponent = jnp.finfo(dtype).maxexp
    return 2.0 ** (exponent * 5 // 8), 2.0 ** (-exponent * 15 // 32)


def _squares(x: Array) -> list[Array]:
    magnitude, (factor, _) = jnp.abs(x), scale_and_threshold(x.dtype)
    return [magnitude * magnitude, scaled_square(x, 1 / factor), scaled_square(x, factor)]
