"""Sums over the logits `hidden @ kernel + bias`, which exist for one block of classes at a time."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.autodiff.remat import remat
from fnops._core.chunking.blocks import take_block
from fnops._core.dtypes import wide_dtype
from fnops._core.values import masked
from fnops._special.exponentials import subtract_max
from fnops._tuning.choice import save_for_backward
from fnops.losses._classes import Classes
from fnops.losses._head import Head, RowSums, with_bias
from fnops.losses._log_softmax import lowest


@functools.partial(custom_jvp, nondiff_argnums=(2,))
def row_sums(head: Head, ids: Array, size: int) -> RowSums:
    """The sums, from blocks of `size` classes. Derivatives compute each block again."""
    count = head.kernel.shape[1]

    def step(sums: RowSums, first: Array) -> tuple[RowSums, None]:
        start, columns, fresh = _block(first, size, count, ids.ndim)
        logits = _sliced(head, start, size).logits()
        top = jnp.maximum(sums.top, jnp.max(logits, -1, keepdims=True))
        shifted, drop = subtract_max(logits, top), subtract_max(sums.top, top)
        others = jnp.exp(jnp.where(fresh & (columns != ids), shifted, lowest(shifted)))
        here = (ids >= first) & (ids < start + size)
        seen = first.astype(top.dtype) / count
        return RowSums(
            top,
            jnp.where(here, _pick(logits, masked(here, ids - start)), sums.chosen),
            sums.others * jnp.exp(drop) + _total(others),
            sums.mean + seen * masked(first > 0, drop) + _total(masked(fresh, shifted / count)),
        ), None

    zeros = jnp.zeros_like(head.hidden.sum(-1, keepdims=True), wide_dtype(head.hidden.dtype))
    return lax.scan(step, RowSums(zeros - jnp.inf, zeros, zeros, zeros), _firsts(size, count))[0]


@row_sums.defjvp
def _row_sums_jvp(size: int, primals: tuple, tangents: tuple) -> tuple[RowSums, RowSums]:
    (head, ids), (move, _) = primals, tangents
    sums, count = save_for_backward(row_sums(head, ids, size)), head.kernel.shape[1]
    dtype, factors = sums.top.dtype, head.gradient_dtype

    @remat
    def change(move: Head, first: Array) -> list[Array]:
        start, columns, fresh = _block(first, size, count, ids.ndim)
        block = _sliced(head, start, size)
        moved = (move.hidden.astype(factors) @ block.kernel.astype(factors)).astype(dtype)
        moved += jnp.tensordot(transposed, move.kernel.astype(factors), (0, 0)).astype(dtype)
        moved = with_bias(moved, move.bias)
        moved, is_label = masked(fresh, moved), columns == ids
        shifted = subtract_max(block.logits(), sums.top)
        others = jnp.exp(jnp.where(is_label, lowest(shifted), shifted))
        return [_total(masked(is_label, moved)), _total(others * moved), _total(moved) / count]

    def step(carry: tuple, first: Array) -> tuple[tuple, None]:
        totals, *weights = carry
        start = _block(first, size, count, ids.ndim)[0]
        weights, blocks = zip(
            *((w, w) if w is None else take_block(w, start, size) for w in weights), strict=True
        )
        totals = list(map(jnp.add, totals, change(Head(hidden_move, *blocks), first)))
        return (totals, *weights), None

    hidden_move = move.hidden.astype(dtype)  # Its gradient adds up over the blocks.
    transposed = jnp.moveaxis(head.hidden.astype(factors), -1, 0)  # Speeds the kernel's gradient.
    zeros = jnp.zeros_like(sums.top)
    (totals, *_), _ = lax.scan(step, ([zeros] * 3, move.kernel, move.bias), _firsts(size, count))
    return sums, RowSums(zeros, *totals)


def _firsts(size: int, count: int) -> Array:
    """The first class of each block."""
    return jnp.arange(0, count, size, dtype=jnp.int32)


def _block(first: Array, size: int, count: int, rank: int) -> tuple[Array, Array, Array]:
    """The start, the class ids, and which are new: the last block overlaps the one before."""
    start = jnp.minimum(first, count - size)
    columns = start + lax.broadcasted_iota(jnp.int32, (1,) * (rank - 1) + (size,), rank - 1)
    return start, columns, columns >= first if count % size else jnp.array(True)


def _sliced(head: Head, start: Array, size: int) -> Head:
    weights = jax.tree.map(lambda w: take_block(w, start, size)[1], head[1:])
    return Head(head.hidden, *weights)


def _pick(logits: Array, ids: Array) -> Array:
    return Classes(logits.shape, logits.ndim - 1, None).pick(logits, ids)


def _total(x: Array) -> Array:
    return jnp.sum(x, -1, keepdims=True)
