"""Euclidean norms that sum the plain squares first, and rescale only if that is out of range.

Each returns the norm times a scale, and that scale.
"""

import jax.numpy as jnp
from jax import Array, lax

from fnops._special.arithmetic import abs_square
from fnops._special.magnitudes import pow2_scale
from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_squares import scale_and_threshold


def norm_with_fallback(reduction: Reduction, arrays: list[Array]) -> tuple[Array, Array]:
    """One pass over the entries, and a branch that rescales them if their sum is out of range."""

    def rescaled(arrays: list[Array]) -> tuple[Array, Array]:
        # This avoids `scaled_square`. The CPU would write it to memory, and would reserve that
        # memory even when the branch is not taken.
        scale = pow2_scale(reduction.max(map(jnp.abs, arrays)))
        return jnp.sqrt(reduction.sum(abs_square(x * scale.astype(x.dtype)) for x in arrays)), scale

    norm = jnp.sqrt(reduction.sum(map(abs_square, arrays)))
    in_range = (norm > 2.0 ** (jnp.finfo(norm.dtype).minexp // 4)) & (norm < jnp.inf)
    scale = pow2_scale(norm)
    return lax.cond(in_range.all(), lambda _: (norm * scale, scale), rescaled, arrays)


def two_pass_norm(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Two passes and no branch: the first sum picks the scale for the second."""
    unscaled = jnp.sum(abs_square(x), axes, keepdims=True)
    factor, threshold = scale_and_threshold(x.dtype)
    scale = jnp.where(unscaled == jnp.inf, 1 / factor, jnp.where(unscaled < threshold, factor, 1))
    scale = scale.astype(unscaled.dtype)
    total = jnp.sum(abs_square(x * scale.astype(x.dtype)), axes)
    return jnp.sqrt(total), jnp.squeeze(scale, axes)
