"""`softmax_stats` of a head's logits, which exist for only one block of classes at a time.

The loops read blocks with the shared `take_block`, but they cannot be `map_chunks`. That adds up
independent results, whereas an online softmax rescales its running sums whenever the maximum grows.
It would also compile a second copy of the step for the remainder.
"""

import functools
from typing import NamedTuple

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
from fnops.losses._classes import ClassAxis, exp_except, finite_min
from fnops.losses._head import Head, SoftmaxStats, add_bias


@functools.partial(custom_jvp, nondiff_argnums=(2,))
def stats_in_blocks(head: Head, ids: Array, block_size: int) -> SoftmaxStats:
    """An online softmax over blocks of `block_size` classes. Derivatives recompute each block."""
    num_classes = head.kernel.shape[1]

    def step(stats: SoftmaxStats, offset: Array) -> tuple[SoftmaxStats, None]:
        block = _block_at(offset, block_size, head)
        logits = block.slice(head).logits()
        max_logit = jnp.maximum(stats.max_logit, jnp.max(logits, -1, keepdims=True))
        shifted = subtract_max(logits, max_logit)
        log_rescale = subtract_max(stats.max_logit, max_logit)  # From the old maximum to the new.

        is_other = block.is_new & (block.ids != ids)
        exp_others = jnp.exp(jnp.where(is_other, shifted, finite_min(shifted)))
        has_label = (ids >= offset) & (ids < block.start + block_size)
        fraction_seen = offset.astype(max_logit.dtype) / num_classes
        label_logit = ClassAxis.last(logits).take(logits, masked(has_label, ids - block.start))
        return SoftmaxStats(
            max_logit=max_logit,
            label_logit=jnp.where(has_label, label_logit, stats.label_logit),
            sum_exp_others=stats.sum_exp_others * jnp.exp(log_rescale) + _row_sum(exp_others),
            mean_shifted=stats.mean_shifted
            + fraction_seen * masked(offset > 0, log_rescale)
            + _row_sum(masked(block.is_new, shifted / num_classes)),
        ), None

    zeros = jnp.zeros_like(_row_sum(head.hidden), wide_dtype(head.hidden.dtype))
    initial = SoftmaxStats(zeros - jnp.inf, zeros, zeros, zeros)
    return lax.scan(step, initial, _offsets(block_size, head))[0]


@stats_in_blocks.defjvp
def _stats_in_blocks_jvp(
    block_size: int, primals: tuple, tangents: tuple
) -> tuple[SoftmaxStats, SoftmaxStats]:
    """The final maximum is known here, so the blocks' tangents simply add up."""
    (head, ids), (dhead, _) = primals, tangents
    stats = save_for_backward(stats_in_blocks(head, ids, block_size))
    wide, product_dtype = stats.max_logit.dtype, head.cotangent_dtype
    dhidden = dhead.hidden.astype(wide)  # Its gradient adds up over the blocks, so it is widened.
    # Transposing once, outside the loop, speeds up the kernel's gradient.
    hidden_transposed = jnp.moveaxis(head.hidden.astype(product_dtype), -1, 0)

    @remat
    def block_tangents(dblock: Head, offset: Array) -> list[Array]:
        """This block's part of the tangent of each statistic after `max_logit`."""
        block = _block_at(offset, block_size, head)
        sliced = block.slice(head)
        via_hidden = dblock.hidden.astype(product_dtype) @ sliced.kernel.astype(product_dtype)
        via_kernel = jnp.tensordot(hidden_transposed, dblock.kernel.astype(product_dtype), (0, 0))
        dlogits = add_bias(via_hidden.astype(wide) + via_kernel.astype(wide), dblock.bias)
        dlogits, is_label = masked(block.is_new, dlogits), block.ids == ids
        exp_others = exp_except(subtract_max(sliced.logits(), stats.max_logit), is_label)
        return [
            _row_sum(masked(is_label, dlogits)),
            _row_sum(exp_others * dlogits),
            _row_sum(dlogits) / head.kernel.shape[1],
        ]

    # The parameters' tangents ride in the carry, so that their gradients are built in place.
    def step(carry: tuple, offset: Array) -> tuple[tuple, None]:
        totals, dkernel, dbias = carry
        start = _block_at(offset, block_size, head).start
        dkernel, dkernel_block = take_block(dkernel, start, block_size)
        dbias, dbias_block = (None, None) if dbias is None else take_block(dbias, start, block_size)
        parts = block_tangents(Head(dhidden, dkernel_block, dbias_block), offset)
        return (list(map(jnp.add, totals, parts)), dkernel, dbias), None

    zeros = jnp.zeros_like(stats.max_logit)
    initial = [zeros] * 3, dhead.kernel, dhead.bias
    (totals, _, _), _ = lax.scan(step, initial, _offsets(block_size, head))
    return stats, SoftmaxStats(zeros, *totals)


class _Block(NamedTuple):
    """A block of classes. All have one size, so the last may overlap the one before it."""

    start: Array
    ids: Array  # Its class ids, broadcastable against its logits.
    is_new: Array  # Which of its classes no earlier block had.

    def slice(self, head: Head) -> Head:
        kernel, bias = jax.tree.map(
            lambda x: take_block(x, self.start, self.ids.size)[1], (head.kernel, head.bias)
        )
        return Head(head.hidden, kernel, bias)


def _offsets(block_size: int, head: Head) -> Array:
    """The first new class of each block."""
    return jnp.arange(0, head.kernel.shape[1], block_size, dtype=jnp.int32)


def _block_at(offset: Array, block_size: int, head: Head) -> _Block:
    num_classes, class_axis = head.kernel.shape[1], head.hidden.ndim - 1
    start = jnp.minimum(offset, num_classes - block_size)
    ids = start + lax.broadcasted_iota(jnp.int32, (1,) * class_axis + (block_size,), class_axis)
    return _Block(start, ids, ids >= offset if num_classes % block_size else jnp.array(True))


def _row_sum(x: Array) -> Array:
    return jnp.sum(x, -1, keepdims=True)
