"""Euclidean norms that sum the plain squares first, and rescale only if those are out of range."""

import jax.numpy as jnp
from jax import Array, lax

from fnops._special.magnitudes import pow2_scale
from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_squares import limits
from fnops._special.squares import abs_square


def in_two_rounds(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """The norm times a scale, and that scale, which the first sum picks for the second."""
    first, (boost, small) = jnp.sum(abs_square(x), axes, keepdims=True), limits(x)
    scale = jnp.where(first == jnp.inf, 1 / boost, jnp.where(first < small, boost, 1))
    scale = scale.astype(first.dtype)
    total = jnp.sum(abs_square(x * scale.astype(x.dtype)), axes)
    return jnp.sqrt(total), jnp.squeeze(scale, axes)


def plain_first(reduction: Reduction, arrays: list[Array]) -> tuple[Array, Array]:
    """A `Norm`'s `scaled` and `scale`."""

    def rescued(arrays: list[Array]) -> tuple[Array, Array]:
        # The CPU would write `scaled_square` to memory, and reserve that even for an unused branch.
        scale = pow2_scale(reduction.max(map(jnp.abs, arrays)))
        return jnp.sqrt(reduction.sum(abs_square(x * scale.astype(x.dtype)) for x in arrays)), scale

    plain = jnp.sqrt(reduction.sum(map(abs_square, arrays)))
    trusted = (plain > 2.0 ** (jnp.finfo(plain.dtype).minexp // 4)) & (plain < jnp.inf)
    scale = pow2_scale(plain)
    return lax.cond(trusted.all(), lambda _: (plain * scale, scale), rescued, arrays)
