"""A head's reduced loss from blocks of tokens, with its gradients formed in the forward pass.

Under a reduction, each row's cotangent is known in advance, up to a factor that all rows share. A
block with all its classes can therefore give its gradients while its logits exist. That takes three
matrix products, where blocks of classes take four.

The loop is not `map_chunks`, whose chunks are contiguous. These blocks are strided, so feeding it
would take transposed copies of `hidden` and of its float32 gradient.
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
from fnops.losses._block_sizes import GPU_LIMITS
from fnops.losses._class_shards import stats_by_shard
from fnops.losses._head import Head, SoftmaxStats, softmax_stats

RowLosses = Callable[..., Array]  # It takes `(stats, ids, *scalars)`.

_MIN_TOKENS = 1024  # With fewer, adding to the kernel's gradient takes longer than the product.
_MAX_LOGITS = 2**28  # A block holds no more, unless that leaves it under `2 * _MIN_TOKENS`.
_TARGET_BLOCKS = 8
_ALIGNMENT = 8  # A block's number of tokens is a multiple of this.


class Rows(NamedTuple):
    """What the weighted sum depends on, beside the head."""

    ids: Array  # (tokens, 1)
    keep: Array  # (tokens,)
    weights: Array  # (tokens,)
    scalars: tuple  # The loss's own options, such as `label_smoothing`.


def is_worthwhile(head: Head) -> bool:
    """Whether the kernel's gradient, in float32, is small beside the logits, and on one device.

    On a mesh, every block would add up that gradient across the devices.
    """
    num_tokens, width = math.prod(head.hidden.shape[:-1]), head.kernel.shape[0]
    meshes = [jax.typeof(x).sharding.mesh for x in (head.hidden, head.kernel)]
    is_local = all(mesh.shape[n] == 1 for mesh in meshes for n in mesh.auto_axes)
    is_local &= not any(mesh.explicit_axes for mesh in meshes)
    return is_local and is_larger(num_tokens, max(_MIN_TOKENS, 2 * width - 1))


def weighted_sum(row_losses: RowLosses, head: Head, rows: Rows) -> Array:
    """The sum of the kept rows' losses times their weights. `head.hidden` is (tokens, width)."""
    head, rows = unify_varying((head, jax.tree.map(jnp.asarray, rows)))

    def in_class_blocks(head: Head, rows: Rows) -> tuple[Array, SoftmaxStats]:
        stats = stats_by_shard(head, rows.ids, GPU_LIMITS.block_size(head))
        return _total(row_losses, stats, rows), stats

    # Under `vmap`, token blocks would hold a gradient of the kernel for each element.
    in_token_blocks = functools.partial(_total_and_stats, row_losses)
    total, stats = unless_vmapped(in_token_blocks, in_class_blocks, head, rows)
    # `checkify` cannot look inside that call, so the value is formed again out here.
    return with_derivative_of(total, _total(row_losses, *lax.stop_gradient((stats, rows))))


def _total(row_losses: RowLosses, stats: SoftmaxStats, rows: Rows) -> Array:
    return jnp.sum(masked(rows.keep, row_losses(stats, rows.ids, *rows.scalars)) * rows.weights)


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _total_and_stats(row_losses: RowLosses, head: Head, rows: Rows) -> tuple[Array, SoftmaxStats]:
    """No gradient flows through the statistics."""
    stats, _ = _stats_and_grads(row_losses, head, rows)  # JAX drops the unused gradients.
    return _total(row_losses, stats, rows), stats


@functools.partial(_total_and_stats.defjvp, symbolic_zeros=True)
def _total_and_stats_jvp(row_losses: RowLosses, primals: tuple, tangents: tuple) -> tuple:
    (head, rows), (dhead, drows) = primals, tangents
    # The loop is hidden from `jax.grad`, which would hold its broadcast constants at full size.
    loop = functools.partial(_stats_and_grads, row_losses)
    stats, grads = save_for_backward(unless_differentiated(loop, loop)(head, rows))
    total, dtotal = sparse_jvp(functools.partial(_total, row_losses, stats), (rows,), (drows,))
    for grad, tangent in zip(grads, dhead, strict=True):
        if tangent is not None and not isinstance(tangent, SymbolicZero):
            dtotal += jnp.sum(grad * tangent.astype(grad.dtype))
    return (total, stats), (dtotal, jax.tree.map(jnp.zeros_like, stats))


def _stats_and_grads(row_losses: RowLosses, head: Head, rows: Rows) -> tuple[SoftmaxStats, Head]:
    """Each row's statistics, and the gradients of the weighted sum, from one loop."""
    num_tokens, wide = len(head.hidden), rows.weights.dtype
    num_blocks, block_size = _block_layout(num_tokens, head.kernel.shape[1])

    # A block takes every `num_blocks`-th token, so it spans all devices that hold tokens.
    def split_into_blocks(x: Array) -> Array:
        x = jnp.pad(x, [(0, num_blocks * block_size - num_tokens)] + [(0, 0)] * (x.ndim - 1))
        return x.reshape(block_size, num_blocks, *x.shape[1:])

    def merge_blocks(x: Array) -> Array:
        return lax.collapse(x, 0, 2)[:num_tokens]

    def einsum(formula: str, *operands: Array) -> Array:
        operands = tuple(x.astype(head.cotangent_dtype) for x in operands)
        return jnp.einsum(formula, *operands, preferred_element_type=wide)

    @remat
    def one_block(
        hidden: Array, ids: Array, keep: Array, weights: Array
    ) -> tuple[SoftmaxStats, Head]:
        def total(logits: Array) -> tuple[Array, SoftmaxStats]:
            stats = softmax_stats(logits, ids)
            return _total(row_losses, stats, Rows(ids, keep, weights, rows.scalars)), stats

        dlogits, stats = jax.grad(total, has_aux=True)(head._replace(hidden=hidden).logits())
        dhidden = einsum("tc,wc->tw", dlogits, head.kernel)
        dbias = None if head.bias is None else dlogits.sum(0)
        return stats, Head(dhidden, einsum("tw,tc->wc", hidden, dlogits), dbias)

    def step(grads: Head, i: Array) -> tuple[Head, SoftmaxStats]:
        stats, part = one_block(*(lax.dynamic_index_in_dim(x, i, 1, False) for x in blocks))
        dhidden = lax.dynamic_update_index_in_dim(grads.hidden, part.hidden, i, 1)
        dkernel, dbias = jax.tree.map(jnp.add, (grads.kernel, grads.bias), (part.kernel, part.bias))
        return Head(dhidden, dkernel, dbias), stats

    blocks = [split_into_blocks(x) for x in (head.hidden, rows.ids, rows.keep, rows.weights)]
    zeros = jax.tree.map(lambda x: jnp.zeros_like(x, wide), head._replace(hidden=blocks[0]))
    grads, stats = lax.scan(step, zeros, jnp.arange(num_blocks))
    stats = jax.tree.map(lambda x: merge_blocks(x.swapaxes(0, 1)), stats)
    return stats, grads._replace(hidden=merge_blocks(grads.hidden))


def _block_layout(num_tokens: int, num_classes: int) -> tuple[int, int]:
    """The number of blocks, and the number of tokens in each."""
    max_tokens = max(2 * _MIN_TOKENS, _MAX_LOGITS // num_classes)
    target = min(max(_ceil_div(num_tokens, _TARGET_BLOCKS), _MIN_TOKENS), max_tokens)
    num_blocks = _ceil_div(num_tokens, target)
    return num_blocks, _ALIGNMENT * _ceil_div(num_tokens, _ALIGNMENT * num_blocks)


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)
