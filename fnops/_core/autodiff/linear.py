"""A linear map with a hand-written transpose. Unlike `custom_vjp`, it keeps forward mode."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir

from fnops._core.batching import register_batcher

Map = Callable[[Array, Array], Array]


def linear_map(forward: Map, backward: Map, dx: Array, x: Array, y: Array) -> Array:
    """Returns `forward(dx, x)`, and makes JAX transpose it into `backward(dy, x)`.

    The result must have the type of `y`. Both functions must be linear in their first argument,
    and piecewise constant in `x`.
    """
    x, y = lax.stop_gradient((x, y))
    return _linear_p.bind(dx, x, y, maps=(forward, backward), transposed=False)


def _impl(operand: Array, x: Array, y: Array, *, maps: tuple[Map, Map], transposed: bool) -> Array:
    return maps[transposed](operand, x)


def _jvp(tangent: Array, _: Array, x: Array, y: Array, **params: Any) -> Array:
    return _linear_p.bind(tangent, x, y, **params)


def _transpose(cotangent: Any, _: Any, x: Array, y: Array, *, maps: Any, transposed: bool) -> list:
    cotangent = ad.instantiate_zeros(cotangent)
    return [_linear_p.bind(cotangent, x, y, maps=maps, transposed=not transposed), None, None]


def _batch(args: tuple, axes: tuple, *, maps: tuple[Map, Map], transposed: bool) -> tuple:
    args = jax.vmap(lambda *args: args, tuple(axes))(*args)  # Batches all three along axis 0.
    return _linear_p.bind(*args, maps=tuple(map(jax.vmap, maps)), transposed=transposed), 0


_linear_p = Primitive("fnops_linear")
_linear_p.def_impl(_impl)
_linear_p.def_abstract_eval(lambda _, x, y, *, maps, transposed: x if transposed else y)
mlir.register_lowering(_linear_p, mlir.lower_fun(_impl, multiple_results=False))
ad.defjvp(_linear_p, _jvp, None, None)
ad.primitive_transposes[_linear_p] = _transpose
register_batcher(_linear_p, _batch)
