"""Reading an array block by block in a scan, such that its gradient is built in place.

The transpose of a plain `dynamic_slice` in a scan adds a whole array of zeros at every step.
Here the array is part of the carry, and the transpose adds each block to the carried cotangent.
Unlike `dynamic_slice`, this also passes `checkify` inside `checkpoint`.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir

from fnops._core.batching import register_batcher


def take_block(x: Array, start: Array, size: int, axis: int = -1) -> tuple[Array, Array]:
    """Returns `x`, to put back in the carry, and its `size` entries along `axis` from `start`.

    `vmap` must not batch `start`. If two of a scan's blocks overlap, only one of them may use each
    entry that they share. Per-example clipping relies on that.
    """
    # The axis is counted from the end, so that it stays the same under `vmap`.
    x, block = _take_block_p.bind(x, start, size=size, axis=axis % x.ndim - x.ndim)
    return x, block


def add_block(x: Array, block: Array, start: Array, axis: int = -1) -> Array:
    """Adds `block` to `x` along `axis` from `start`. This is the transpose of `take_block`."""
    return _add_block_p.bind(x, block, start, axis=axis % x.ndim - x.ndim)


def _take_impl(x: Array, start: Array, *, size: int, axis: int) -> list[Array]:
    return [x, lax.dynamic_slice_in_dim(x, start, size, axis)]


def _add_impl(x: Array, block: Array, start: Array, *, axis: int) -> Array:
    block += lax.dynamic_slice_in_dim(x, start, block.shape[axis], axis)
    return lax.dynamic_update_slice_in_dim(x, block, start, axis)


def _take_abstract_eval(x: Any, start: Any, *, size: int, axis: int) -> list[Any]:
    return [x, x.update(shape=(*x.shape[:axis], size, *x.shape[axis:][1:]))]


def _take_jvp(primals: tuple, tangents: tuple, **params: int) -> tuple:
    (x, start), (tangent, _) = primals, tangents
    return take_block(x, start, **params), take_block(tangent, start, **params)


def _add_jvp(primals: tuple, tangents: tuple, *, axis: int) -> tuple:
    dx, dblock = map(ad.instantiate_zeros, tangents[:2])
    result = _add_block_p.bind(*primals, axis=axis)
    return result, _add_block_p.bind(dx, dblock, primals[2], axis=axis)


def _take_transpose(cotangents: list, _: Any, start: Array, *, size: int, axis: int) -> list:
    return [_add_block_p.bind(*map(ad.instantiate_zeros, cotangents), start, axis=axis), None]


def _add_transpose(cotangent: Any, x: Any, block: Any, start: Array, *, axis: int) -> list:
    size = (block.aval if ad.is_undefined_primal(block) else block).shape[axis]
    results = take_block(ad.instantiate_zeros(cotangent), start, size, axis)
    pairs = zip(results, (x, block), strict=True)
    return [*(result if ad.is_undefined_primal(x) else None for result, x in pairs), None]


def _take_batch(args: tuple, axes: tuple, **params: int) -> tuple:
    return take_block(jnp.moveaxis(args[0], axes[0], 0), args[1], **params), (0, 0)


def _add_batch(args: tuple, axes: tuple, *, axis: int) -> tuple:
    batched = jax.vmap(lambda *operands: operands, tuple(axes[:2]))(*args[:2])  # Both on axis 0.
    return _add_block_p.bind(*batched, args[2], axis=axis), 0


_take_block_p = Primitive("fnops_take_block")
_take_block_p.multiple_results = True
_take_block_p.def_impl(_take_impl)
_take_block_p.def_abstract_eval(_take_abstract_eval)
mlir.register_lowering(_take_block_p, mlir.lower_fun(_take_impl, multiple_results=True))
ad.primitive_jvps[_take_block_p] = _take_jvp
ad.primitive_transposes[_take_block_p] = _take_transpose
register_batcher(_take_block_p, _take_batch)

_add_block_p = Primitive("fnops_add_block")
_add_block_p.def_impl(_add_impl)
_add_block_p.def_abstract_eval(lambda x, *_, axis: x)
mlir.register_lowering(_add_block_p, mlir.lower_fun(_add_impl, multiple_results=False))
ad.primitive_jvps[_add_block_p] = _add_jvp
ad.primitive_transposes[_add_block_p] = _add_transpose
register_batcher(_add_block_p, _add_batch)
