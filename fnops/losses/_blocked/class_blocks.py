"""A statistic of heads' logits, which exist for only one block of classes at a time.

The loops read blocks with the shared `take_block`, but they cannot be `map_chunks`. That adds up
independent results, whereas an online softmax rescales its running sums whenever the maximum grows.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.autodiff.remat import remat
from fnops._core.chunking.blocks import take_block
from fnops._core.dtypes import wide_dtype
from fnops._tuning.transforms import sparse_jvp, unless_differentiated
from fnops.losses._blocked.reductions import ClassBlock
from fnops.losses._classes import ClassAxis
from fnops.losses._head import Head, add_bias
from fnops.losses._statistics.statistic import Statistic, Summary, merge, summarizer


class Inputs(NamedTuple):
    """What a summary depends on. It also holds their tangents, with None for those that are 0."""

    statistic: Statistic
    heads: tuple[Head, ...]

    def columns(self) -> list[Array]:
        """The arrays whose last axis is that of the classes."""
        found: list[Array] = []
        self._map_columns(found.append)
        return found

    def with_columns(self, columns: Sequence[Array]) -> "Inputs":
        remaining = iter(columns)
        return self._map_columns(lambda _: next(remaining))

    def _map_columns(self, f: Callable[[Array], Any]) -> "Inputs":
        statistic = jax.tree.map(
            lambda x: x if x.shape[-1:] in ((), (1,)) else f(x), self.statistic
        )
        heads = (Head(x.hidden, *jax.tree.map(f, (x.kernel, x.bias))) for x in self.heads)
        return Inputs(statistic, tuple(heads))


class Blocks(NamedTuple):
    """How a shard's classes are cut."""

    size: int
    shard_classes: int
    all_classes: int

    def take(
        self, inputs: Inputs, first_id: Array, start: Array, size: int, overlap: Array | None = None
    ) -> tuple[ClassBlock, Inputs]:
        shape = *inputs.heads[0].hidden.shape[:-1], size
        columns = [take_block(x, start, size)[1] for x in inputs.columns()]
        block = ClassBlock(shape, first_id + start, overlap, self.all_classes)
        return block, inputs.with_columns(columns)


def summarize_in_blocks(blocks: Blocks, inputs: Inputs, first_id: Array) -> Summary:
    """Summarizes each block, and merges it with those before. No gradient flows through it."""
    # The loop is hidden from `jax.grad`, which would hold its broadcast constants at full size.
    loop = functools.partial(_merge_blocks, blocks)
    return unless_differentiated(loop, loop)(lax.stop_gradient(inputs), first_id)


def _merge_blocks(blocks: Blocks, inputs: Inputs, first_id: Array) -> Summary:
    ones = jnp.ones_like(inputs.heads[0].hidden.sum(-1, keepdims=True))  # One for each row.

    def summarize_block(start: Array, size: int) -> Summary:
        block, (statistic, heads) = blocks.take(inputs, first_id, start, size)
        summary = summarizer(block, *(head.logits() for head in heads))(statistic)
        return jax.tree.map(lambda x: x * ones.astype(x.dtype), summary)

    def step(so_far: Summary, start: Array) -> tuple[Summary, None]:
        summary = summarize_block(start, blocks.size)
        both = jax.tree.map(lambda *pair: jnp.concatenate(pair, -1), so_far, summary)
        return merge(inputs.statistic, ClassAxis.last(ones), both), None

    # The last block may be smaller, so it starts the loop off.
    last = (blocks.shard_classes - 1) // blocks.size * blocks.size
    summary = summarize_block(jnp.int32(last), blocks.shard_classes - last)
    starts = jnp.arange(0, last, blocks.size, dtype=jnp.int32)
    return lax.scan(step, summary, starts)[0] if last else summary


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def with_block_tangents(blocks: Blocks, inputs: Inputs, first_id: Array, summary: Summary) -> Any:
    """The summary's sums, with their derivatives in `inputs`. Those recompute each block."""
    return summary[1]


@functools.partial(with_block_tangents.defjvp, symbolic_zeros=True)
def _with_block_tangents_jvp(blocks: Blocks, primals: tuple, tangents: tuple) -> tuple:
    """The final anchors are known here, so the blocks' tangents simply add up."""
    inputs, first_id, (anchors, sums) = primals
    dinputs = jax.tree.map(lambda x: None if _is_zero(x) else x, tangents[0])
    wide = wide_dtype(inputs.heads[0].hidden.dtype)
    # The gradient of `hidden` adds up over the blocks, so it is widened.
    dheads = (
        x if x.hidden is None else x._replace(hidden=x.hidden.astype(wide)) for x in dinputs.heads
    )
    dinputs = dinputs._replace(heads=tuple(dheads))
    # Transposing once, outside the loop, speeds up the kernel's gradient.
    transposed = [jnp.moveaxis(x.hidden.astype(x.cotangent_dtype), -1, 0) for x in inputs.heads]

    @remat
    def block_tangents(dblock: Inputs, start: Array, offset: Array) -> Any:
        overlap = offset - start if blocks.shard_classes % blocks.size else None
        block, (statistic, heads) = blocks.take(inputs, first_id, start, blocks.size, overlap)
        logits = [head.logits() for head in heads]
        dlogits = list(map(_logit_tangents, heads, dblock.heads, transposed, logits))
        return sparse_jvp(
            lambda statistic, logits: statistic.sums(block, anchors, *logits),
            (statistic, logits),
            (dblock.statistic, dlogits),
        )[1]

    # The columns' tangents ride in the carry, so that their gradients are built in place.
    def step(carry: tuple, offset: Array) -> tuple[tuple, None]:
        totals, dcolumns = carry
        # All blocks have one size here, so the last may start before its first new class.
        start = jnp.minimum(offset, blocks.shard_classes - blocks.size)
        taken = [take_block(x, start, blocks.size) for x in dcolumns]
        parts = block_tangents(dinputs.with_columns([block for _, block in taken]), start, offset)
        return (jax.tree.map(jnp.add, totals, parts), [whole for whole, _ in taken]), None

    initial = jax.tree.map(jnp.zeros_like, sums), dinputs.columns()
    offsets = jnp.arange(0, blocks.shard_classes, blocks.size, dtype=jnp.int32)
    (dsums, _), _ = lax.scan(step, initial, offsets)
    return with_block_tangents(blocks, *primals), dsums


def _logit_tangents(head: Head, dhead: Head, hidden_transposed: Array, like: Array) -> Array | None:
    if not jax.tree.leaves(dhead):
        return None
    narrow, products = head.cotangent_dtype, []
    if dhead.hidden is not None:
        products.append(dhead.hidden.astype(narrow) @ head.kernel.astype(narrow))
    if dhead.kernel is not None:
        products.append(jnp.tensordot(hidden_transposed, dhead.kernel.astype(narrow), (0, 0)))
    first, *rest = [x.astype(like.dtype) for x in products] or [jnp.zeros_like(like)]
    return add_bias(sum(rest, first), dhead.bias)


def _is_zero(tangent: Any) -> bool:
    return isinstance(tangent, SymbolicZero) or tangent.dtype == jax.dtypes.float0
