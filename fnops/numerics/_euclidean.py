"""The Euclidean norm as optimizers need it: for many leaves, with little code and one collective.

The squares are summed as they are, unless that overflows or comes near to underflow. Then they are
scaled by a power of two. `measure` is the general norm.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from fnops._core.collectives import AxisName, sum_shards
from fnops._core.rules import custom_jvp
from fnops._tuning.placement import on_one_device
from fnops.numerics._cpu.norms import in_two_rounds
from fnops.numerics._scaled_squares import SHORT, root_in_range, three_sums, three_sums_in_one_loop


@functools.partial(custom_jvp, nondiff_argnums=(1, 2))
def euclidean_norm(x: Array, axes: tuple[int, ...], axis_name: AxisName = None) -> Array:
    """The norm along `axes` and the named axes, with gradient 0 at 0."""
    if axis_name is not None:
        return _in_one_round(x, axes, axis_name)
    cpu = _in_one_loop if x.size <= SHORT else in_two_rounds
    plain, cpu, gpu = (_along(method, axes) for method in (_in_one_round, cpu, _in_one_loop))
    return on_one_device(plain, x, cpu=cpu, gpu=gpu)


@euclidean_norm.defjvp
def _euclidean_norm_jvp(
    axes: tuple[int, ...], axis_name: AxisName, primals: tuple, tangents: tuple
) -> tuple:
    (x,), (dx,) = primals, tangents
    norm = euclidean_norm(x, axes, axis_name)
    direction = x / jnp.expand_dims(jnp.where(norm == 0, 1, norm), axes).astype(x.dtype)
    return norm, sum_shards(jnp.sum((direction.conj() * dx).real, axes), axis_name)


@functools.cache
def _along(method: Callable, axes: tuple[int, ...]) -> Callable[[Array], Array]:
    return functools.partial(method, axes=axes)


def _in_one_round(x: Array, axes: tuple[int, ...], axis_name: AxisName = None) -> Array:
    return jnp.divide(*root_in_range(*sum_shards(three_sums(x, axes), axis_name)))


def _in_one_loop(x: Array, axes: tuple[int, ...]) -> Array:
    return jnp.divide(*root_in_range(*three_sums_in_one_loop(x, axes)))
