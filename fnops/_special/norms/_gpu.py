"""The Euclidean norm in one pass over the entries, with no branch for the host to wait on."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_squares import (
    as_reduced,
    root_in_range,
    three_sums,
    three_sums_in_one_loop,
)
from fnops._tuning.placement import on_one_device

_SMALL = 2**15  # Entries that take less time to read than a kernel takes to launch.


def in_one_pass(reduction: Reduction, arrays: list[Array]) -> tuple[Array, Array]:
    """A `Norm`'s `scaled` and `scale`."""

    def sums(x: Array) -> list[Array]:
        axes = tuple(range(x.ndim)) if reduction.axes is None else reduction.axes
        plain, gpu = (functools.partial(f, axes=axes) for f in (three_sums, three_sums_in_one_loop))
        totals = on_one_device(plain, x, gpu=gpu)
        return totals if reduction.axes is None else [jnp.expand_dims(t, axes) for t in totals]

    reduction, arrays = _with_small_ones_joined(reduction, arrays)
    return as_reduced(*root_in_range(*map(reduction.sum, zip(*map(sums, arrays), strict=True))))


def _with_small_ones_joined(
    reduction: Reduction, arrays: list[Array]
) -> tuple[Reduction, list[Array]]:
    """A tree's biases and scales as one array, unless a mesh or a named axis may split them."""

    def is_small(x: Array) -> bool:
        is_local = jax.typeof(x).sharding.mesh.empty and not jnp.iscomplexobj(x)
        return is_local and isinstance(x.size, int) and x.size <= _SMALL

    small = [x.ravel() for x in arrays if is_small(x)]
    if reduction.axes is not None or any(reduction.splits) or len(small) < 2:
        return reduction, arrays
    arrays = [jnp.concatenate(small), *(x for x in arrays if not is_small(x))]
    return Reduction(None, ((),) * len(arrays)), arrays
