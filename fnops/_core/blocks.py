"""Reading an array block by block in a scan, such that its gradient is built in place.

The transpose of a plain `dynamic_slice` in a scan adds a whole array of zeros at every step.
Here the array rides in the carry, and the transpose adds each block to the carried cotangent.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def take_block(whole: Array, start: Array, size: int) -> tuple[Array, Array]:
    """`whole`, to be carried on, and `size` entries of its last axis from an unbatched `start`."""
    whole, block = _take.bind(whole, start, size=size)
    return whole, block


def _take_impl(whole: Array, start: Array, *, size: int) -> list[Array]:
    return [whole, lax.dynamic_slice_in_dim(whole, start, size, -1)]


def _add_impl(whole: Array, block: Array, start: Array) -> Array:
    block += lax.dynamic_slice_in_dim(whole, start, block.shape[-1], -1)
    return lax.dynamic_update_slice_in_dim(whole, block, start, -1)


def _take_types(whole: Any, start: Any, *, size: int) -> list[Any]:
    return [whole, whole.update(shape=(*whole.shape[:-1], size))]


def _take_jvp(primals: tuple, tangents: tuple, *, size: int) -> tuple:
    (whole, start), (tangent, _) = primals, tangents
    return take_block(whole, start, size), take_block(tangent, start, size)


def _add_jvp(primals: tuple, tangents: tuple) -> tuple:
    return _add.bind(*primals), _add.bind(*map(ad.instantiate_zeros, tangents[:2]), primals[2])


def _take_transpose(cotangents: list, _: Any, start: Array, *, size: int) -> list:
    return [_add.bind(*map(ad.instantiate_zeros, cotangents), start), None]


def _add_transpose(cotangent: Any, whole: Any, block: Any, start: Array) -> list:
    size = (block.aval if ad.is_undefined_primal(block) else block).shape[-1]
    pairs = zip(
        take_block(ad.instantiate_zeros(cotangent), start, size), (whole, block), strict=True
    )
    return [*(result if ad.is_undefined_primal(x) else None for result, x in pairs), None]


def _take_batch(args: tuple, axes: tuple, *, size: int) -> tuple:
    return take_block(jnp.moveaxis(args[0], axes[0], 0), args[1], size), (0, 0)


def _add_batch(args: tuple, axes: tuple) -> tuple:
    return _add.bind(*jax.vmap(lambda *both: both, tuple(axes[:2]))(*args[:2]), args[2]), 0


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
_add.def_abstract_eval(lambda whole, *_: whole)
mlir.register_lowering(_add, mlir.lower_fun(_add_impl, multiple_results=False))
ad.primitive_jvps[_add] = _add_jvp
ad.primitive_transposes[_add] = _add_transpose
batching.primitive_batchers[_add] = _add_batch
