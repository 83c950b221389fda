"""The gradient of a fused head's kernel, one block of classes at a time.

Its wide factor is the cotangent of the logits, which the head exists to avoid holding. Its blocks
fill different entries of the gradient, as layers of a stack do, so they can be treated alike.

A tied table also has look-ups, whose rows are known only after the whole backward pass. So the
classes that an example looks up are taken out of its blocks, and become rows of the look-up.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from fnops._core.dtypes import widen_alike
from fnops._core.values import masked
from fnops.loops.factoring._loops import BlockedFactor
from fnops.loops.factoring._terms import GROUP, LEFT, RIGHT, Axis, Factor, Term, side_size
from fnops.loops.graph._scan import Scan
from fnops.loops.graph._values import Call, Value, array_type, live_steps


class HeadBlocks(NamedTuple):
    """A gradient whose `shape` is (left, right), as a term for each block and as any look-ups.

    Attributes:
        term: That of one block, in the body of `scan`.
        axis: The one that the blocks cut.
        starts: Where each block starts. It is the same for all examples.
    """

    scan: Scan
    shape: tuple[int, int]
    term: Term
    axis: int
    starts: Value
    lookups: tuple[Term, ...]


def head_blocks(terms: Sequence[Term]) -> HeadBlocks | None:
    """None unless the aligned `terms` are those of one fused head, after any look-ups."""
    *lookups, head = terms
    axis = int(isinstance(head.right, BlockedFactor))
    wide, shared = (head.right, head.left) if axis else (head.left, head.right)
    if not isinstance(wide, BlockedFactor) or shared is not wide.shared:
        return None
    if (
        side_size(head.axes, GROUP) > 1
        or (lookups and axis)
        or not all(x.is_lookup for x in lookups)
    ):
        return None
    scan, starts = wide.scan, wide.scan.stack(wide.start)
    if scan.has_effects or any(x.is_batched for x in live_steps([starts])[1]):
        return None

    block, narrow = wide.block.reshape(head.rows, wide.block_size), wide.shared_in_body
    if lookups:
        ids = _all_ids(lookups)
        if ids.step is None or ids.step.order > scan.order:
            return None
        block, columns = _take_out(wide, block, head.rows, scan.add_const(ids))
        lookups = [*lookups, _as_lookup(lookups[0], ids, columns, shared)]
    shape = side_size(head.axes, LEFT), side_size(head.axes, RIGHT)
    sizes = list(shape)
    sizes[axis] = wide.block_size
    left, right = (narrow, block) if axis else (block, narrow)
    axes = Axis(LEFT, sizes[0]), Axis(RIGHT, sizes[1])
    term = Term("product", head.rows, axes, left, right, head.precision, beats_jaxpr=True)
    return HeadBlocks(scan, shape, term, axis, starts, tuple(lookups))


def _all_ids(lookups: Sequence[Term]) -> Value:
    sources = [x for term in lookups for x in term.left.sources]

    def ids(*arrays: Any) -> Array:
        env = dict(zip(sources, arrays, strict=True))
        return jnp.concatenate([term.left.reshape(-1).evaluate(env) for term in lookups])

    aval = array_type([x.aval for x in sources], [sum(x.rows for x in lookups)], jnp.int32)
    return Call(ids, sources, aval).result


def _take_out(wide: BlockedFactor, block: Factor, rows: int, ids: Value) -> tuple[Factor, Value]:
    """The block with zeros in the columns at `ids`, and those columns from all blocks together."""

    def without_ids(x: Array, ids: Array, start: Array) -> Array:
        classes = start + jnp.arange(wide.block_size, dtype=jnp.int32)
        return masked(~jnp.any(classes[None] == ids[:, None], 0, keepdims=True), x)

    def at_ids(x: Array, ids: Array, start: Array) -> Array:
        is_inside = (ids >= start) & (ids < start + wide.block_size)
        return masked(is_inside[None], jnp.take(x, ids - start, 1, mode="clip"))

    columns = block.map(at_ids, ids, wide.start)
    aval = array_type(
        [x.aval for x in columns.sources], (rows, ids.size), wide.sources[0].aval.dtype
    )

    def add(total: Array, *arrays: Any) -> Array:
        part = columns.evaluate(dict(zip(columns.sources, arrays, strict=True)))
        return total + part.astype(total.dtype)

    total = wide.scan.accumulate(aval, lambda x: Call(add, [x, *columns.sources], aval).result)
    return block.map(without_ids, ids, wide.start), total


def _as_lookup(like: Term, ids: Value, columns: Value, hidden: Factor) -> Term:
    """The head's gradient in the rows at `ids`. An id that repeats counts once."""

    def rows(hidden: Array, ids: Array, columns: Array) -> Array:
        product = jnp.einsum("ts,tw->sw", *widen_alike(columns, hidden), precision="highest")
        repeats = jnp.any(jnp.tril(ids[:, None] == ids[None], -1), 1, keepdims=True)
        return masked(~repeats, product)

    right = hidden.reshape(columns.shape[0], -1).map(rows, ids, columns)
    return Term("look-up", ids.size, like.axes, Factor((ids,), lambda x: x), right, like.precision)
