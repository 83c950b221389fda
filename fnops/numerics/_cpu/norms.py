"""Euclidean norms that sum the plain squares first, and rescale only if those are out of range."""

import jax.numpy as jnp
from jax import Array, lax

from fnops.numerics._extent import Extent
from fnops.numerics._magnitudes import shrink_for
from fnops.numerics._scaled_squares import limits
from fnops.numerics._squares import abs_square


def in_two_rounds(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """The norm times a scale, and that scale, which the first sum picks for the second."""
    first, (boost, small) = jnp.sum(abs_square(x), axes, keepdims=True), limits(x)
    scale = jnp.where(first == jnp.inf, 1 / boost, jnp.where(first < small, boost, 1))
    scale = scale.astype(first.dtype)
    total = jnp.sum(abs_square(x * scale.astype(x.dtype)), axes)
    return jnp.sqrt(total), jnp.squeeze(scale, axes)


def plain_first(extent: Extent, arrays: list[Array]) -> tuple[Array, Array]:
    """A `Norm`'s `reduced` and `shrink`."""

    def rescued(arrays: list[Array]) -> tuple[Array, Array]:
        # The CPU would write `scaled_square` to memory, and reserve that even for an unused branch.
        shrink = shrink_for(extent.peak(map(jnp.abs, arrays)))
        return jnp.sqrt(extent.sum(abs_square(x * shrink.astype(x.dtype)) for x in arrays)), shrink

    plain = jnp.sqrt(extent.sum(map(abs_square, arrays)))
    trusted = (plain > 2.0 ** (jnp.finfo(plain.dtype).minexp // 4)) & (plain < jnp.inf)
    shrink = shrink_for(plain)
    return lax.cond(trusted.all(), lambda _: (plain * shrink, shrink), rescued, arrays)
