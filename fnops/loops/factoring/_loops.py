"""The terms of a weight that a `scan` uses, from the terms of one iteration of the backward scan.

- A stack of weights has one term's rows for each iteration, as a group.
- A recurrent weight has the rows of all iterations.
- The kernel of a fused head is read in blocks. All share one factor, and fill in the other.
"""

import dataclasses

import jax
from jax import Array

from fnops._core.chunking.blocks import add_block
from fnops._core.dtypes import wide_dtype
from fnops.loops.factoring._terms import (
    GROUP,
    LEFT,
    RIGHT,
    Axis,
    Factor,
    Term,
    Unfactorable,
    side_size,
)
from fnops.loops.graph._scan import Scan
from fnops.loops.graph._values import Call, Value, array_type, evaluate, live_steps

# With fewer rows than this, adding to each example's gradient takes longer than the product.
_FEW_ROWS = 64


@dataclasses.dataclass(frozen=True)
class BlockedFactor(Factor):
    """A factor that `scan` fills in, by a `block` of `block_size` columns from `start`.

    Attributes:
        shared: The other factor of its term.
        shared_in_body: The same, from values of the body.
    """

    scan: Scan
    block: Factor
    block_size: int
    start: Value
    shared: Factor
    shared_in_body: Factor


def stacked_term(scan: Scan, term: Term) -> Term:
    """`term` of every iteration, along a new axis 0."""
    if term.is_lookup:
        raise Unfactorable("it is a stack of tables that is used more than once")

    def rows_first(factor: Factor) -> Factor:
        stacked = _of_all_iterations(scan, factor).reshape(scan.length, term.rows, -1)
        return stacked.map(lambda x: x.swapaxes(0, 1))

    axes = Axis(GROUP, scan.length), *term.axes
    return dataclasses.replace(
        term, axes=axes, left=rows_first(term.left), right=rows_first(term.right)
    )


def recurrent_term(scan: Scan, term: Term) -> Term:
    """The sum of `term` over the iterations."""
    return dataclasses.replace(
        term,
        rows=scan.length * term.rows,
        left=_of_all_iterations(scan, term.left),
        right=_of_all_iterations(scan, term.right),
        beats_jaxpr=term.beats_jaxpr or term.rows < _FEW_ROWS,
    )


def blocked_term(scan: Scan, term: Term, added: Value) -> Term:
    """The sum over the iterations of `term`, which the `add_block` of `added` puts in its place."""
    _, block, start = added.inputs
    dimension = added.params["axis"] % len(added.shape)
    before, axis, after = term.around(block.shape, dimension)
    if axis.side == GROUP:
        raise Unfactorable("its blocks cut both of its factors")
    outer, inner = (side_size(x, axis.side) * side_size(x, GROUP) for x in (before, after))
    shape = term.rows * outer, added.shape[dimension], inner

    shared_side = LEFT if axis.side == RIGHT else RIGHT
    shared = _invariant(scan, getattr(term, shared_side))

    def fill_in(factor: Factor) -> Factor:
        dtype = factor.sources[0].aval.dtype
        dtype = wide_dtype(dtype) if factor.sources[1:] else dtype
        aval = array_type([x.aval for x in factor.sources], shape, dtype)

        def add(total: Array, *arrays: Array) -> Array:
            part = factor.evaluate(dict(zip(factor.sources, arrays[:-1], strict=True)))
            return add_block(total, part.astype(total.dtype), arrays[-1], axis=1)

        def update(total: Value) -> Value:
            return Call(add, [total, *factor.sources, start], aval, op="fnops_add_block").result

        whole = (scan.accumulate(aval, update),), lambda x: x
        if outer * inner > 1:
            return Factor(*whole)
        in_body = getattr(term, shared_side)
        return BlockedFactor(*whole, scan, factor, axis.size, start, shared, in_body)

    filled = term.resize(block.shape, dimension, shape[1], fill_in)
    return dataclasses.replace(filled, **{shared_side: shared})


def _of_all_iterations(scan: Scan, factor: Factor) -> Factor:
    """A factor of the body, along a new axis 0."""
    axes = tuple(None if x in scan.consts else 0 for x in factor.sources)
    sources = (scan.operands[x] if x in scan.consts else scan.stack(x) for x in factor.sources)
    return Factor(tuple(sources), jax.vmap(factor.build, axes, axis_size=scan.length))


def _invariant(scan: Scan, factor: Factor) -> Factor:
    """A factor of the body that is the same in every iteration, computed outside the loop."""
    steps, starts = live_steps(factor.sources)
    consts = [x for x in scan.consts if x in starts]
    varies = any(x.constant is None for x in starts.difference(consts))
    if varies or any(step.has_effects for step in steps):
        raise Unfactorable("its blocks are multiplied by different inputs")

    def build(*arrays: Array) -> Array:
        sources = evaluate(dict(zip(consts, arrays, strict=True)), factor.sources)
        return factor.build(*sources)

    return Factor(tuple(scan.operands[x] for x in consts), build)
