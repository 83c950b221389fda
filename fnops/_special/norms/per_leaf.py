"""The Euclidean norm for callers that take one for each leaf of a tree, on any platform.

There are many such norms in a program, so each is little code, with no branch and at most one
collective. Each function returns the norm times a scale, and that scale.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from fnops._sharding.collectives import AxisName, sum_shards
from fnops._special.norms._cpu import two_pass_norm
from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_squares import (
    MAX_LOOP_LENGTH,
    fused_square_sums,
    renormalize,
    root_in_range,
    square_sums,
)
from fnops._tuning.placement import on_one_device


def leaf_norm(reduction: Reduction, arrays: list[Array]) -> tuple[Array, Array]:
    """`arrays` holds a single array."""
    (x,), (axis_names,) = arrays, reduction.splits
    axes = reduction.axes_of(x)
    if axis_names:
        results = three_sum_norm(x, axes, axis_names)
    else:
        cpu = fused_norm if x.size <= MAX_LOOP_LENGTH else two_pass_norm
        on_mesh, cpu, gpu = (_with_axes(f, axes) for f in (three_sum_norm, cpu, fused_norm))
        results = on_one_device(on_mesh, x, cpu=cpu, gpu=gpu)
    return renormalize(*(jnp.expand_dims(result, reduction.axes or ()) for result in results))


def three_sum_norm(
    x: Array, axes: tuple[int, ...], axis_name: AxisName = None
) -> tuple[Array, Array]:
    return root_in_range(*sum_shards(square_sums(x, axes), axis_name))


def fused_norm(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    return root_in_range(*fused_square_sums(x, axes))


@functools.cache
def _with_axes(norm: Callable, axes: tuple[int, ...]) -> Callable[[Array], tuple[Array, Array]]:
    """The cache gives equal calls the same function, so that JAX's own caches find it."""
    return functools.partial(norm, axes=axes)
