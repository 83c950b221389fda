"""Reading an array block by block in a scan, such that its gradient is built in place.

The transpose of a plain `dynamic_slice` in a scan adds a whole array of zeros at every step.
Here the array rides in the carry, and the transpose adds each block to the carried cotangent.
Unlike `dynamic_slice`, this also passes `checkify` inside `checkpoint`.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def take_block(whole: Array, start: Array, size: int, axis: int = -1) -> tuple[Array, Array]:
    """`whole`, to be carried on, and `size` entries along `axis` from an unbatched `start`."""
    # Counted from the end, an axis stays the same under `vmap`.
    whole, block = _take.bind(whole, start, size=size, axis=axis % whole.ndim - whole.ndim)
    return whole, block


def _take_impl(whole: Array, start: Array, *, size: int, axis: int) -> list[Array]:
    return [whole, lax.dynamic_slice_in_dim(whole, start, size, axis)]


def _add_impl(whole: Array, block: Array, start: Array, *, axis: int) -> Array:
    block += lax.dynamic_slice_in_dim(whole, start, block.shape[axis], axis)
    return lax.dynamic_update_slice_in_dim(whole, block, start, axis)


def _take_types(whole: Any, start: Any, *, size: int, axis: int) -> list[Any]:
    return [whole, whole.update(shape=(*whole.shape[:axis], size, *whole.shape[axis:][1:]))]


def _take_jvp(primals: tuple, tangents: tuple, **params: int) -> tuple:
    (whole, start), (tangent, _) = primals, tangents
    return take_block(whole, start, **params), take_block(tangent, start, **params)


def _add_jvp(primals: tuple, tangents: tuple, *, axis: int) -> tuple:
    moves = map(ad.instantiate_zeros, tangents[:2])
    return _add.bind(*primals, axis=axis), _add.bind(*moves, primals[2], axis=axis)


def _take_transpose(cotangents: list, _: Any, start: Array, *, size: int, axis: int) -> list:
    return [_add.bind(*map(ad.instantiate_zeros, cotangents), start, axis=axis), None]


def _add_transpose(cotangent: Any, whole: Any, block: Any, start: Array, *, axis: int) -> list:
    size = (block.aval if ad.is_undefined_primal(block) else block).shape[axis]
    results = take_block(ad.instantiate_zeros(cotangent), start, size, axis)
    pairs = zip(results, (whole, block), strict=True)
    return [*(result if ad.is_undefined_primal(x) else None for result, x in pairs), None]


def _take_batch(args: tuple, axes: tuple, **params: int) -> tuple:
    return take_block(jnp.moveaxis(args[0], axes[0], 0), args[1], **params), (0, 0)


def _add_batch(args: tuple, axes: tuple, *, axis: int) -> tuple:
    batched = jax.vmap(lambda *both: both, tuple(axes[:2]))(*args[:2])
    return _add.bind(*batched, args[2], axis=axis), 0


_take = Primitive("fnops_take_block")
_take.multiple_results = True
_take.def_impl(_take_impl)
_take.def_abstract_eval(_take_types)
mlir.register_lowering(_take, mlir.lower_fun(_take_impl, multiple_results=True))
ad.primitive_jvps[_take] = _take_jvp
ad.primitive_transposes[_take] = _take_transpose
batching.primitive_batchers[_take] = _take_batch

_add = Primitive("fnops_add_block")
_add.def_impl(_add_impl)
_add.def_abstract_eval(lambda whole, *_, axis: whole)
mlir.register_lowering(_add, mlir.lower_fun(_add_impl, multiple_results=False))
ad.primitive_jvps[_add] = _add_jvp
ad.primitive_transposes[_add] = _add_transpose
batching.primitive_batchers[_add] = _add_batch
