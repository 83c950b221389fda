"""The Euclidean norm as optimizers need it: for many leaves, with little code and one collective.

The squares are summed as they are, unless that overflows or comes near to underflow. Then they are
scaled by a power of two. `measure` is the general norm, and takes a pass for the largest entry.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.collectives import AxisName, sum_shards
from fnops._core.placement import by_placement
from fnops._core.rules import custom_jvp
from fnops.numerics._squares import abs_square, scaled_square

SMALL = 4096  # Up to this size, the CPU compiles a kernel for each sum.


@functools.partial(custom_jvp, nondiff_argnums=(1, 2))
def euclidean_norm(x: Array, axes: tuple[int, ...], axis_name: AxisName = None) -> Array:
    """The norm along `axes` and the named axes, with gradient 0 at 0."""
    if axis_name is not None:
        return _in_one_round(x, axes, axis_name)
    on_one_cpu = _in_one_loop if x.size <= SMALL else _in_two_rounds
    return by_placement(x, one_cpu=_along(on_one_cpu, axes), default=_along(_in_one_round, axes))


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
    """No sum waits for another, so a mesh communicates once."""
    return _chosen(
        *sum_shards([jnp.sum(squares, axes) for squares in _at_every_scale(x)], axis_name)
    )


def _in_one_loop(x: Array, axes: tuple[int, ...]) -> Array:
    squares = _at_every_scale(x)
    zeros = [np.zeros((), squares[0].dtype)] * len(squares)
    return _chosen(*lax.reduce(squares, zeros, lambda a, b: list(map(lax.add, a, b)), axes))


def _in_two_rounds(x: Array, axes: tuple[int, ...]) -> Array:
    """The first sum picks the scale of the second."""
    first, (boost, small) = jnp.sum(abs_square(x), axes, keepdims=True), _limits(x)
    scale = jnp.where(first == jnp.inf, 1 / boost, jnp.where(first < small, boost, 1))
    scale = scale.astype(first.dtype)
    total = jnp.sum(abs_square(x * scale.astype(x.dtype)), axes)
    return jnp.sqrt(total) / jnp.squeeze(scale, axes)


def _at_every_scale(x: Array) -> list[Array]:
    size, (boost, _) = jnp.abs(x), _limits(x)
    return [size * size, scaled_square(x, 1 / boost), scaled_square(x, boost)]


def _chosen(plain: Array, damped: Array, boosted: Array) -> Array:
    boost, small = _limits(plain)
    rescued = jnp.where(plain < small, jnp.sqrt(boosted) / boost, jnp.sqrt(damped) * boost)
    return jnp.where((plain < small) | (plain == jnp.inf), rescued, jnp.sqrt(plain))


def _limits(x: Array) -> tuple[float, float]:
    """The scale, and the sum below which it is needed: 2**80 and 2**-60 in float32."""
    exponent = jnp.finfo(x.dtype).maxexp
    return 2.0 ** (exponent * 5 // 8), 2.0 ** (-exponent * 15 // 32)
