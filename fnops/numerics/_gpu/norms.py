"""The Euclidean norm in one pass over the entries, with no branch for the host to wait on."""

import functools

import jax.numpy as jnp
from jax import Array

from fnops._tuning.placement import on_one_device
from fnops.numerics._extent import Extent
from fnops.numerics._magnitudes import shrink_for
from fnops.numerics._scaled_squares import root_in_range, three_sums, three_sums_in_one_loop


def in_one_pass(extent: Extent, arrays: list[Array]) -> tuple[Array, Array]:
    """A `Norm`'s `reduced` and `shrink`."""

    def sums(x: Array) -> list[Array]:
        axes = tuple(range(x.ndim)) if extent.axes is None else extent.axes
        plain, gpu = (functools.partial(f, axes=axes) for f in (three_sums, three_sums_in_one_loop))
        totals = on_one_device(plain, x, gpu=gpu)
        return totals if extent.axes is None else [jnp.expand_dims(t, axes) for t in totals]

    root, scale = root_in_range(*map(extent.sum, zip(*map(sums, arrays), strict=True)))
    info = jnp.finfo(root.dtype)
    shrink = shrink_for(jnp.where(root == 0, 0, jnp.clip(root / scale, info.tiny, info.max)))
    return root * (shrink / scale), shrink
