"""Sums of squares at three scales, of which one is in range, however large or small the entries.

This is the method of Blue (ACM TOMS 4, 1978). No sum waits for another, so it reads the entries
once, and a mesh communicates once.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.shapes import is_larger
from fnops._special.magnitudes import floor_pow2, pow2_reciprocal
from fnops._special.squares import scaled_square

SHORT = 4096  # Entries that a CPU sums accurately in one loop, and quicker than it compiles more.


def limits(x: Array) -> tuple[float, float]:
    """The scale, and the sum below which it is needed: 2**80 and 2**-60 in float32."""
    exponent = jnp.finfo(x.dtype).maxexp
    return 2.0 ** (exponent * 5 // 8), 2.0 ** (-exponent * 15 // 32)


def three_sums(x: Array, axes: tuple[int, ...]) -> list[Array]:
    """The sums along `axes` of the plain, the damped and the boosted squares."""
    return [jnp.sum(squares, axes) for squares in _at_every_scale(x)]


def three_sums_in_one_loop(x: Array, axes: tuple[int, ...]) -> list[Array]:
    """`three_sums` as one reduction: a third of the kernels, but a mesh cannot all-reduce it."""

    def in_one_loop(x: Array) -> list[Array]:
        squares = _at_every_scale(x)
        zeros = [np.zeros((), squares[0].dtype)] * len(squares)
        return lax.reduce(squares, zeros, lambda a, b: list(map(lax.add, a, b)), axes)

    if not is_larger(math.prod(x.shape[axis] for axis in axes), SHORT):
        return in_one_loop(x)
    # Under any implementation, a CPU adds these terms in a row, and a long sum would lose digits.
    return lax.platform_dependent(x, cpu=lambda x: three_sums(x, axes), default=in_one_loop)


def root_in_range(plain: Array, damped: Array, boosted: Array) -> tuple[Array, Array]:
    """The norm times a scale, and that scale."""
    boost, small = limits(plain)
    under, over = plain < small, plain == jnp.inf
    scale = jnp.where(under, boost, jnp.where(over, 1 / boost, 1)).astype(plain.dtype)
    return jnp.sqrt(jnp.where(under, boosted, jnp.where(over, damped, plain))), scale


def as_reduced(root: Array, scale: Array) -> tuple[Array, Array]:
    """A `Norm`'s `scaled` and `shrink`, from the results of `root_in_range`."""
    info, inverse = jnp.finfo(root.dtype), pow2_reciprocal(scale)
    peak = jnp.where(root == 0, 0, jnp.clip(root * inverse, info.tiny, info.max))
    shrink = pow2_reciprocal(floor_pow2(peak))
    return root * (shrink * inverse), shrink


def _at_every_scale(x: Array) -> list[Array]:
    size, (boost, _) = jnp.abs(x), limits(x)
    return [size * size, scaled_square(x, 1 / boost), scaled_square(x, boost)]
