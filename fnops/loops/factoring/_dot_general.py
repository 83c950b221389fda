"""The terms of a `dot_general`: the gradient of a dense layer's weight, or of a low-rank update."""

import contextlib
import dataclasses
import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from fnops._compat.vmap_reshape import replicated_reshape
from fnops.loops.factoring._terms import (
    GROUP,
    LEFT,
    RIGHT,
    Axis,
    Factor,
    Term,
    TermsOf,
    Unfactorable,
    side_size,
    split_by_dimension,
    widen_exactly,
)
from fnops.loops.graph._values import Value


def dot_general_rule(value: Value, terms_of: TermsOf) -> list[Term]:
    """With `W + a @ b` as a weight, `a` has the gradient `(x.T @ g) @ b.T`, or `x.T @ (g @ b.T)`.

    So where a matrix that all examples share makes a product narrower, it multiplies a factor.
    """
    for i, (operand, other) in enumerate((value.inputs, value.inputs[::-1])):
        if operand.is_batched and not other.is_batched and operand.size > value.size:
            with contextlib.suppress(Unfactorable):
                if terms := [_contract(term, value, i) for term in terms_of(operand)]:
                    return terms
    return [_product_term(value)]


def _product_term(value: Value) -> Term:
    """The operands are the factors. The contracted axes become rows, and batch axes groups."""
    contracted, batch = value.params["dimension_numbers"]
    axes, factors = [Axis(GROUP, n) for n in value.shape[: len(batch[0])]], []
    for i, (side, operand) in enumerate(zip((LEFT, RIGHT), value.inputs, strict=True)):
        free = _dimensions(value, i)[1]
        axes += [Axis(side, operand.shape[axis]) for axis in free]
        order = *contracted[i], *batch[i], *free
        factors.append(Factor((operand,), lambda x, order=order: x.transpose(order)))
    rows = math.prod(value.inputs[0].shape[axis] for axis in contracted[0])
    return Term("product", rows, tuple(axes), factors[0], factors[1], precision_of(value))


def _contract(term: Term, value: Value, i: int) -> Term:
    """A term of the product `value`, from a term of its operand number `i`."""
    operand, other = value.inputs[i], value.inputs[1 - i]
    dimensions, other_dimensions = _dimensions(value, i), _dimensions(value, 1 - i)
    batch, free, inner = (math.prod(operand.shape[d] for d in group) for group in dimensions)
    rank = other.size // (batch * inner)
    if term.rows * rank * (inner + free) > free * inner * (term.rows + rank):
        raise Unfactorable("the product is cheaper in the order that it has")
    term = term.transpose(operand.shape, sum(dimensions, ()))
    batch_axes, free_axes, inner_axes = split_by_dimension(term.axes, (batch, free, inner))
    side, *other_sides = {axis.side for axis in inner_axes}
    if other_sides or side == GROUP or any(x.side not in (side, GROUP) for x in batch_axes):
        raise Unfactorable("it is multiplied across its factors")
    takes_rows = term.is_lookup and side == LEFT
    if takes_rows and side_size(term.axes, LEFT) != inner:
        raise Unfactorable("it is multiplied along some of its ids")

    def multiply(x: Array, matrix: Array) -> Array:
        matrix = replicated_reshape(
            matrix.transpose(sum(other_dimensions, ())), (batch, rank, inner)
        )
        if takes_rows:
            return jnp.take(matrix[0].T, x, 0, mode="clip")
        x = replicated_reshape(x, (term.rows, batch, -1, inner))
        if not x.dtype == matrix.dtype == jnp.bfloat16:
            x, matrix = widen_exactly(x, matrix)
        return jnp.einsum("tbfi,bri->tbfr", x, matrix, precision=precision_of(value))

    term = dataclasses.replace(
        term,
        kind="product" if takes_rows else term.kind,
        axes=(*batch_axes, *free_axes, Axis(side, rank)),
        beats_jaxpr=True,
        **{side: getattr(term, side).map(multiply, other)},
    )
    return term.transpose((batch, free, rank), (0, 2, 1)) if i else term


def _dimensions(value: Value, i: int) -> tuple[tuple[int, ...], ...]:
    """The batch, free and contracted dimensions of a product's operand number `i`."""
    contracted, batch = (tuple(pair[i]) for pair in value.params["dimension_numbers"])
    rank = len(value.inputs[i].shape)
    return batch, tuple(d for d in range(rank) if d not in (*batch, *contracted)), contracted


def precision_of(value: Value) -> Any:
    """The product's precision. An algorithm is tied to certain dtypes, so it counts as highest."""
    precision = value.params["precision"]
    return precision if precision is None or isinstance(precision, tuple) else lax.Precision.HIGHEST
