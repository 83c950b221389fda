"""The Euclidean norm in one pass over the entries, with no branch for the host to wait on."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_squares import (
    fused_square_sums,
    renormalize,
    root_in_range,
    square_sums,
)
from fnops._tuning.placement import on_one_device

_SMALL_SIZE = 2**15  # Reading this many entries takes less time than launching a kernel.


def one_pass_norm(reduction: Reduction, arrays: list[Array]) -> tuple[Array, Array]:
    """The norm times a scale, and that scale."""

    @jax.jit  # Arrays of one shape share a trace.
    def sums_of(x: Array) -> list[Array]:
        axes = reduction.axes_of(x)
        separate = functools.partial(square_sums, axes=axes)
        sums = on_one_device(separate, x, gpu=functools.partial(fused_square_sums, axes=axes))
        return sums if reduction.axes is None else [jnp.expand_dims(s, axes) for s in sums]

    reduction, arrays = _concatenate_small(reduction, arrays)
    sums_by_scale = zip(*map(sums_of, arrays), strict=True)
    return renormalize(*root_in_range(*map(reduction.sum, sums_by_scale)))


def _concatenate_small(reduction: Reduction, arrays: list[Array]) -> tuple[Reduction, list[Array]]:
    """Joins a tree's biases and scales into one array, unless a mesh or an axis may split them."""

    def is_small(x: Array) -> bool:
        can_join = jax.typeof(x).sharding.mesh.empty and not jnp.iscomplexobj(x)
        return can_join and isinstance(x.size, int) and x.size <= _SMALL_SIZE

    small = [x.ravel() for x in arrays if is_small(x)]
    if reduction.axes is not None or any(reduction.splits) or len(small) < 2:
        return reduction, arrays
    arrays = [jnp.concatenate(small), *(x for x in arrays if not is_small(x))]
    return Reduction(None, ((),) * len(arrays)), arrays
