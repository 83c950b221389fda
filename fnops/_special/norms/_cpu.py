"""Euclidean norms that sum the plain squares first, and rescale only if that is out of range.

Each returns the norm times a scale, and that scale.
"""

import jax.numpy as jnp
from jax import Array, lax

from fnops._special.arithmetic import abs_square
from fnops._special.magnitudes import pow2_scale
from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_squares import renormalize, scale_and_threshold, scale_for
from fnops._tuning.hints import separate_copies


def norm_with_fallback(reduction: Reduction, arrays: list[Array]) -> tuple[Array, Array]:
    """One pass over the entries, and a branch that rescales them if their sum is out of range."""

    def rescaled(arrays: list[Array]) -> tuple[Array, Array]:
        # This avoids `scaled_square`. The CPU would write it to memory, and would reserve that
        # memory even when the branch is not taken.
        scale = scale_for(unscaled)
        pairs = zip(arrays, separate_copies(scale, len(arrays)), strict=True)
        total = reduction.sum(abs_square(x * copy.astype(x.dtype)) for x, copy in pairs)
        return renormalize(jnp.sqrt(total), scale)

    unscaled = reduction.sum(map(abs_square, arrays))
    norm = jnp.sqrt(unscaled)
    in_range = (unscaled >= scale_and_threshold(norm.dtype)[1]) & (unscaled < jnp.inf)
    scale = pow2_scale(norm)
    return lax.cond(in_range.all(), lambda _: (norm * scale, scale), rescaled, arrays)


def two_pass_norm(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Two passes and no branch: the first sum picks the scale for the second."""
    scale = scale_for(jnp.sum(abs_square(x), axes, keepdims=True))
    total = jnp.sum(abs_square(x * scale.astype(x.dtype)), axes)
    return jnp.sqrt(total), jnp.squeeze(scale, axes)
