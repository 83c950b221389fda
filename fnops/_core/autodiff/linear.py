"""A linear map with a hand-written transpose. Unlike `custom_vjp`, it keeps forward mode."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Map = Callable[[Array, Array], Array]


def linear_map(forward: Map, backward: Map, dx: Array, x: Array, y: Array) -> Array:
    """`forward(dx, x)`, which is typed like `y` and transposes into `backward(dy, x)`.

    Both must be linear in their first argument, and piecewise constant in `x`.
    """
    x, y = lax.stop_gradient((x, y))
    return _linear.bind(dx, x, y, maps=(forward, backward), transposed=False)


def _apply(operand: Array, x: Array, y: Array, *, maps: tuple[Map, Map], transposed: bool) -> Array:
    return maps[transposed](operand, x)


def _transpose(cotangent: Any, _: Any, x: Array, y: Array, *, maps: Any, transposed: bool) -> list:
    cotangent = ad.instantiate_zeros(cotangent)
    return [_linear.bind(cotangent, x, y, maps=maps, transposed=not transposed), None, None]


def _batch(args: tuple, axes: tuple, *, maps: tuple[Map, Map], transposed: bool) -> tuple:
    args = jax.vmap(lambda *args: args, tuple(axes))(*args)  # Batches all three along axis 0.
    return _linear.bind(*args, maps=tuple(map(jax.vmap, maps)), transposed=transposed), 0


_linear = Primitive("fnops_linear")
_linear.def_impl(_apply)
_linear.def_abstract_eval(lambda _, x, y, *, maps, transposed: x if transposed else y)
mlir.register_lowering(_linear, mlir.lower_fun(_apply, multiple_results=False))
ad.defjvp(_linear, lambda tangent, _, x, y, **p: _linear.bind(tangent, x, y, **p), None, None)
ad.primitive_transposes[_linear] = _transpose
batching.primitive_batchers[_linear] = _batch
