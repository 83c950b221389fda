"""A head's reduced loss from blocks of tokens, with its gradients formed in the forward pass.

Under a reduction, each row's cotangent is known in advance, up to a factor that all rows share. A
block with all its classes can therefore give its gradients while its logits exist. That takes three
matrix products, where blocks of classes take four.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.autodiff.remat import remat
from fnops._core.shapes import is_larger
from fnops._core.values import masked
from fnops._sharding.varying import unify_varying
from fnops._tuning.choice import save_for_backward
from fnops._tuning.transforms import (
    sparse_jvp,
    unless_differentiated,
    unless_vmapped,
    with_derivative_of,
)
from fnops.losses._class_blocks import GPU, sums_by_run
from fnops.losses._head import Head, RowSums, sums_of

RowLosses = Callable[..., Array]  # `(sums, ids, *strengths)`

_FEWEST = 1024  # With fewer tokens, adding to the kernel's gradient takes longer than the product.
_LOGITS = 2**28  # In a block, unless that leaves it under twice the fewest tokens.


class _Rows(NamedTuple):
    """What the total depends on, beside the head."""

    ids: Array  # (tokens, 1)
    keep: Array  # (tokens,)
    factors: Array  # (tokens,)
    strengths: tuple


def suit(head: Head) -> bool:
    """Whether the kernel's gradient, in float32, is small beside the logits, and on one device.

    On a mesh, every block would add up that gradient across the devices.
    """
    tokens, width = math.prod(head.hidden.shape[:-1]), head.kernel.shape[0]
    meshes = [jax.typeof(x).sharding.mesh for x in head[:2]]
    is_local = all(mesh.shape[n] == 1 for mesh in meshes for n in mesh.auto_axes)
    is_local &= not any(mesh.explicit_axes for mesh in meshes)
    return is_local and is_larger(tokens, max(_FEWEST, 2 * width - 1))


def weighted_total(
    row_losses: RowLosses,
    head: Head,
    ids: Array,
    strengths: tuple,
    where: Array | None,
    factors: Array,
) -> Array:
    """The sum of the kept rows' losses times their `factors`."""
    keep = jnp.broadcast_to(True if where is None else where, factors.shape)
    head = head._replace(hidden=head.hidden.reshape(factors.size, -1))
    rows = _Rows(ids.reshape(-1, 1), keep.ravel(), factors.ravel(), strengths)
    head, rows = unify_varying((head, jax.tree.map(jnp.asarray, rows)))

    def in_class_blocks(head: Head, rows: _Rows) -> tuple[Array, RowSums]:
        sums = sums_by_run(head, rows.ids, GPU.block_size(head))
        return _total(row_losses, sums, rows), sums

    # Under `vmap`, each element would hold a gradient of the kernel.
    fast = functools.partial(_in_token_blocks, row_losses)
    total, sums = unless_vmapped(fast, in_class_blocks, head, rows)
    # `checkify` cannot look inside that call, so the value is formed out here.
    return with_derivative_of(total, _total(row_losses, *lax.stop_gradient((sums, rows))))


def _total(row_losses: RowLosses, sums: RowSums, rows: _Rows) -> Array:
    return jnp.sum(masked(rows.keep, row_losses(sums, rows.ids, *rows.strengths)) * rows.factors)


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _in_token_blocks(row_losses: RowLosses, head: Head, rows: _Rows) -> tuple[Array, RowSums]:
    """The total, and the sums as constants."""
    sums, _ = _sums_and_gradients(row_losses, head, rows)  # JAX drops the unused gradients.
    return _total(row_losses, sums, rows), sums


@functools.partial(_in_token_blocks.defjvp, symbolic_zeros=True)
def _in_token_blocks_jvp(row_losses: RowLosses, primals: tuple, tangents: tuple) -> tuple:
    (head, rows), (move, rows_move) = primals, tangents
    # In sight of `jax.grad`, the loop would hold each of its broadcast constants at full size.
    loop = functools.partial(_sums_and_gradients, row_losses)
    sums, gradients = save_for_backward(unless_differentiated(loop, loop)(head, rows))
    total, change = sparse_jvp(functools.partial(_total, row_losses, sums), (rows,), (rows_move,))
    for gradient, dx in zip(gradients, move, strict=True):
        if dx is not None and not isinstance(dx, SymbolicZero):
            change += jnp.sum(gradient * dx.astype(gradient.dtype))
    return (total, sums), (change, jax.tree.map(jnp.zeros_like, sums))


def _sums_and_gradients(row_losses: RowLosses, head: Head, rows: _Rows) -> tuple[RowSums, Head]:
    tokens, wide = len(head.hidden), rows.factors.dtype
    most = max(2 * _FEWEST, _LOGITS // head.kernel.shape[1])
    blocks = -(-tokens // min(max(-(-tokens // 8), _FEWEST), most))
    size = 8 * -(-tokens // (8 * blocks))

    # A block takes every `blocks`-th token, so it spans any devices that `jit` splits them over.
    def cut(x: Array) -> Array:
        x = jnp.pad(x, [(0, blocks * size - tokens)] + [(0, 0)] * (x.ndim - 1))
        return x.reshape(size, blocks, *x.shape[1:])

    def product(formula: str, *operands: Array) -> Array:
        operands = tuple(x.astype(head.gradient_dtype) for x in operands)
        return jnp.einsum(formula, *operands, preferred_element_type=wide)

    @remat
    def one_block(hidden: Array, ids: Array, keep: Array, factors: Array) -> tuple[RowSums, Head]:
        def total(logits: Array) -> tuple[Array, RowSums]:
            sums = sums_of(logits, ids)
            return _total(row_losses, sums, _Rows(ids, keep, factors, rows.strengths)), sums

        dlogits, sums = jax.grad(total, has_aux=True)(head._replace(hidden=hidden).logits())
        dhidden = product("tc,wc->tw", dlogits, head.kernel)
        dbias = None if head.bias is None else dlogits.sum(0)
        return sums, Head(dhidden, product("tw,tc->wc", hidden, dlogits), dbias)

    def step(totals: Head, i: Array) -> tuple[Head, RowSums]:
        sums, part = one_block(*(lax.dynamic_index_in_dim(x, i, 1, False) for x in inputs))
        dhidden = lax.dynamic_update_index_in_dim(totals.hidden, part.hidden, i, 1)
        return Head(dhidden, *jax.tree.map(jnp.add, totals[1:], part[1:])), sums

    inputs = [cut(x) for x in (head.hidden, *rows[:3])]
    zeros = jax.tree.map(lambda x: jnp.zeros_like(x, wide), head._replace(hidden=inputs[0]))
    gradients, sums = lax.scan(step, zeros, jnp.arange(blocks))
    sums = jax.tree.map(lambda x: lax.collapse(x.swapaxes(0, 1), 0, 2)[:tokens], sums)
    return sums, gradients._replace(hidden=lax.collapse(gradients.hidden, 0, 2)[:tokens])
