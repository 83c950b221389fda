"""The rule for dense layers and einsums, whose weight's gradient is a `dot_general`."""

import math
from typing import Any

from jax import lax

from fnops.loops.factoring._graph import Value
from fnops.loops.factoring._terms import BOTH, LEFT, RIGHT, Axis, Factor, Term


def product_term(value: Value) -> Term:
    """The contracted axes become the rows."""
    contracted, batch = value.params["dimension_numbers"]
    axes, factors = [Axis(BOTH, n) for n in value.shape[: len(batch[0])]], []
    for i, (side, operand) in enumerate(zip((LEFT, RIGHT), value.inputs, strict=True)):
        leading = (*contracted[i], *batch[i])
        free = [axis for axis in range(len(operand.shape)) if axis not in leading]
        axes += [Axis(side, operand.shape[axis]) for axis in free]
        factors.append(Factor((operand,), lambda x, order=(*leading, *free): x.transpose(order)))
    rows = math.prod(value.inputs[0].shape[axis] for axis in contracted[0])
    return Term("product", rows, tuple(axes), factors[0], factors[1], precision_of(value))


def precision_of(value: Value) -> Any:
    """An algorithm that is tied to certain dtypes gives way to the highest precision."""
    precision = value.params["precision"]
    return precision if precision is None or isinstance(precision, tuple) else lax.Precision.HIGHEST
