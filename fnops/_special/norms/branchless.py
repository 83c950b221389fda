"""The version of the Euclidean norm that suits many small calls, on any platform."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from fnops._sharding.collectives import AxisName, sum_shards
from fnops._special.norms._cpu import in_two_rounds
from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_squares import (
    SHORT,
    as_reduced,
    root_in_range,
    three_sums,
    three_sums_in_one_loop,
)
from fnops._tuning.placement import on_one_device


def without_branches(reduction: Reduction, arrays: list[Array]) -> tuple[Array, Array]:
    """A `Norm`'s `scaled` and `scale` for one array, in little code and one collective."""
    (x,), (split,) = arrays, reduction.splits
    axes = tuple(range(x.ndim)) if reduction.axes is None else reduction.axes
    if split:
        parts = _in_one_round(x, axes, split)
    else:
        cpu = _in_one_loop if x.size <= SHORT else in_two_rounds
        plain, cpu, gpu = (_along(method, axes) for method in (_in_one_round, cpu, _in_one_loop))
        parts = on_one_device(plain, x, cpu=cpu, gpu=gpu)
    return as_reduced(*(jnp.expand_dims(part, reduction.axes or ()) for part in parts))


@functools.cache
def _along(method: Callable, axes: tuple[int, ...]) -> Callable[[Array], tuple[Array, Array]]:
    return functools.partial(method, axes=axes)


def _in_one_round(
    x: Array, axes: tuple[int, ...], axis_name: AxisName = None
) -> tuple[Array, Array]:
    return root_in_range(*sum_shards(three_sums(x, axes), axis_name))


def _in_one_loop(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    return root_in_range(*three_sums_in_one_loop(x, axes))
