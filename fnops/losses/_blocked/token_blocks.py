"""A head's reduced loss from blocks of tokens, with its gradients formed in the forward pass.

Under a reduction, each row's cotangent is known in advance, up to a factor that all rows share. A
block with all its classes can therefore give its gradients while its logits exist. Blocks of
classes compute each head's logits at least twice.

The loop is not `map_chunks`, whose chunks are contiguous. These blocks are strided, so feeding it
would take transposed copies of `hidden` and of its float32 gradient.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from fnops._compat.remat3 import checkpoint
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.autodiff.remat import remat
from fnops._core.shapes import is_larger
from fnops._core.values import masked
from fnops._sharding.varying import unify_varying
from fnops._tuning.choice import save_for_backward
from fnops._tuning.transforms import unless_differentiated, unless_vmapped, with_derivative_of
from fnops.losses._blocked.block_sizes import BlockLimits
from fnops.losses._blocked.class_shards import summarize_by_shard
from fnops.losses._classes import ClassAxis
from fnops.losses._head import Head
from fnops.losses._statistics.statistic import Statistic, Summarize, Summary

Formula = Callable[[Summarize, Any], Array]
Heads = tuple[Head, ...]


class Rows(NamedTuple):
    """What the weighted sum depends on, beside the heads.

    Each leaf is a scalar, or has the shape (tokens, 1) or (1, classes).
    """

    operands: Any
    keep: Array
    weights: Array


def is_worthwhile(head: Head) -> bool:
    """Whether the kernel's gradient, in float32, is small beside the logits, and on one device.

    On a mesh, every block would add up that gradient across the devices.
    """
    num_tokens, width = math.prod(head.hidden.shape[:-1]), head.kernel.shape[0]
    meshes = [jax.typeof(x).sharding.mesh for x in (head.hidden, head.kernel)]
    is_local = all(mesh.shape[n] == 1 for mesh in meshes for n in mesh.auto_axes)
    is_local &= not any(mesh.explicit_axes for mesh in meshes)
    return is_local and is_larger(num_tokens, max(1024, 2 * width - 1))


def weighted_sum(formula: Formula, limits: BlockLimits, heads: Heads, rows: Rows) -> Array:
    """The sum of the kept rows' losses times their weights. Each `hidden` is (tokens, width)."""
    heads, rows = unify_varying((heads, rows))

    def in_class_blocks(heads: Heads, rows: Rows) -> tuple[Array, list[Summary]]:
        size = limits.block_size(heads[0])
        summarize = functools.partial(summarize_by_shard, heads, heads[0].classes(None), size)
        return _total(formula, summarize, rows)

    # Under `vmap`, token blocks would hold a gradient of the kernel for each element.
    in_token_blocks = functools.partial(_in_token_blocks, formula, limits)
    total, summaries = unless_vmapped(in_token_blocks, in_class_blocks, heads, rows)
    # `checkify` cannot look inside that call, so the value is formed again out here.
    return with_derivative_of(total, _total_from(formula, *lax.stop_gradient((summaries, rows))))


def _total(formula: Formula, summarize: Summarize, rows: Rows) -> tuple[Array, list[Summary]]:
    """The weighted sum, and each summary that the formula asked for, with a row for every token."""
    summaries = []

    def recording(statistic: Statistic) -> Summary:
        summary = summarize(statistic)
        ones = jnp.ones_like(rows.weights)
        summaries.append(jax.tree.map(lambda x: x * ones.astype(x.dtype), summary))
        return summary

    return jnp.sum(masked(rows.keep, formula(recording, rows.operands)) * rows.weights), summaries


def _total_from(formula: Formula, summaries: list[Summary], rows: Rows) -> Array:
    remaining = iter(summaries)
    return _total(formula, lambda _: next(remaining), rows)[0]


@functools.partial(custom_jvp, nondiff_argnums=(0, 1))
def _in_token_blocks(
    formula: Formula, limits: BlockLimits, heads: Heads, rows: Rows
) -> tuple[Array, list[Summary]]:
    """`_total`, but no gradient flows through the summaries."""
    # JAX drops the unused gradients.
    summaries, _ = _summaries_and_grads(formula, limits, heads, rows)
    return _total_from(formula, summaries, rows), summaries


@functools.partial(_in_token_blocks.defjvp, symbolic_zeros=True)
def _in_token_blocks_jvp(
    formula: Formula, limits: BlockLimits, primals: tuple, tangents: tuple
) -> tuple:
    (heads, rows), (dheads, drows) = primals, tangents
    # The loop is hidden from `jax.grad`, which would hold its broadcast constants at full size.
    loop = functools.partial(_summaries_and_grads, formula, limits)
    summaries, grads = save_for_backward(unless_differentiated(loop, loop)(heads, rows))
    total = _total_from(formula, summaries, rows)
    dtotal = jnp.zeros_like(total)
    for grad, tangent in zip(jax.tree.leaves(grads), _floats((dheads[0], drows)), strict=True):
        if not isinstance(tangent, SymbolicZero):
            dtotal += jnp.sum(grad * tangent.astype(grad.dtype))
    zeros = jax.tree.map(lambda x: SymbolicZero(jax.typeof(x).to_tangent_aval()), summaries)
    return (total, summaries), (dtotal, zeros)


def _summaries_and_grads(
    formula: Formula, limits: BlockLimits, heads: Heads, rows: Rows
) -> tuple[list[Summary], tuple]:
    """The summaries, and the gradients in the first head and `_floats(rows)`, from one loop."""
    head, num_tokens, wide = heads[0], len(rows.keep), rows.weights.dtype
    num_blocks, block_size = limits.token_blocks(heads)

    def is_per_token(x: Array) -> bool:
        return x.shape[:1] == (num_tokens,)

    # A block takes every `num_blocks`-th token, so it spans all devices that hold tokens.
    def split_into_blocks(x: Array) -> Array:
        x = jnp.pad(x, [(0, num_blocks * block_size - num_tokens), (0, 0)])
        return x.reshape(block_size, num_blocks, x.shape[1])

    def merge_blocks(x: Array) -> Array:
        return lax.collapse(x, 0, 2)[:num_tokens]

    def einsum(formula: str, *operands: Array) -> Array:
        operands = tuple(x.astype(head.cotangent_dtype) for x in operands)
        return jnp.einsum(formula, *operands, preferred_element_type=wide)

    @remat
    def one_block(hiddens: list[Array], rows: Rows) -> tuple[list[Summary], Head, list[Array]]:
        logits, *others = (
            x._replace(hidden=h).logits() for x, h in zip(heads, hiddens, strict=True)
        )

        def total(logits: Array, rows: Rows) -> tuple[Array, list[Summary]]:
            return _total(formula, functools.partial(_summarize, [logits, *others]), rows)

        (dlogits, drows), summaries = jax.grad(total, (0, 1), True, allow_int=True)(logits, rows)
        dhidden = einsum("tc,wc->tw", dlogits, head.kernel)
        dbias = None if head.bias is None else dlogits.sum(0)
        return (
            summaries,
            Head(dhidden, einsum("tw,tc->wc", hiddens[0], dlogits), dbias),
            _floats(drows),
        )

    def step(grads: Head, i: Array) -> tuple[Head, tuple]:
        block = jax.tree.map(
            lambda x: lax.dynamic_index_in_dim(x, i, 1, False) if x.ndim == 3 else x, blocks
        )
        summaries, part, drows = one_block(*block)
        dhidden = lax.dynamic_update_index_in_dim(grads.hidden, part.hidden, i, 1)
        dkernel, dbias = jax.tree.map(jnp.add, (grads.kernel, grads.bias), (part.kernel, part.bias))
        return Head(dhidden, dkernel, dbias), (summaries, drows)

    blocks = jax.tree.map(
        lambda x: split_into_blocks(x) if is_per_token(x) else x, ([x.hidden for x in heads], rows)
    )
    zeros = jax.tree.map(lambda x: jnp.zeros_like(x, wide), head._replace(hidden=blocks[0][0]))
    dhead, (summaries, drows) = lax.scan(step, zeros, jnp.arange(num_blocks))
    summaries = jax.tree.map(lambda x: merge_blocks(x.swapaxes(0, 1)), summaries)
    drows = [
        merge_blocks(dx.swapaxes(0, 1)) if is_per_token(x) else dx.sum(0)
        for x, dx in zip(_floats(rows), drows, strict=True)
    ]
    return summaries, (dhead._replace(hidden=merge_blocks(dhead.hidden)), drows)


def _summarize(logits: list[Array], statistic: Statistic) -> Summary:
    """The gradient computes the sums' terms again. XLA would otherwise write them to memory."""
    classes = ClassAxis.last(logits[0])
    anchors = statistic.anchors(classes, *logits)
    sums = checkpoint(
        lambda x, anchors, logits: x.sums(classes, anchors, *logits), prevent_cse=True
    )
    return anchors, sums(statistic, anchors, logits)


def _floats(tree: Any) -> list[Any]:
    return [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
