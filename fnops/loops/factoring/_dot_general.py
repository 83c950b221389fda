"""The term of dense layers and einsums, whose weight's gradient is a `dot_general`."""

import math
from typing import Any

from jax import lax

from fnops.loops.factoring._graph import Value
from fnops.loops.factoring._terms import GROUP, LEFT, RIGHT, Axis, Factor, Term


def dot_general_term(value: Value) -> Term:
    """The operands are the factors. The contracted axes become rows, and batch axes groups."""
    contracted, batch = value.params["dimension_numbers"]
    axes, factors = [Axis(GROUP, n) for n in value.shape[: len(batch[0])]], []
    for i, (side, operand) in enumerate(zip((LEFT, RIGHT), value.inputs, strict=True)):
        leading = (*contracted[i], *batch[i])
        free = [axis for axis in range(len(operand.shape)) if axis not in leading]
        axes += [Axis(side, operand.shape[axis]) for axis in free]
        factors.append(Factor((operand,), lambda x, order=(*leading, *free): x.transpose(order)))
    rows = math.prod(value.inputs[0].shape[axis] for axis in contracted[0])
    return Term("product", rows, tuple(axes), factors[0], factors[1], precision_of(value))


def precision_of(value: Value) -> Any:
    """The product's precision. An algorithm is tied to certain dtypes, so it counts as highest."""
    precision = value.params["precision"]
    return precision if precision is None or isinstance(precision, tuple) else lax.Precision.HIGHEST
