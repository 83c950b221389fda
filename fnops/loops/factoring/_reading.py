"""Reading a gradient backwards through sums, casts and views, down to the terms that make it."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.extend.core import primitives as p

from fnops._core.dtypes import widen_alike
from fnops.loops.factoring._convolution import convolution_term
from fnops.loops.factoring._graph import Value
from fnops.loops.factoring._lookup import scatter_term, slice_term
from fnops.loops.factoring._product import product_term
from fnops.loops.factoring._terms import Term, Unfactorable

Rule = Callable[[Value], list[Term]]


_SUMS = (p.add_jaxvals_p, p.add_p, p.scatter_add_p)
_MOST_VISITS, _DEEPEST = 50_000, 64


def read_gradient(value: Value) -> list[Term]:
    """Terms whose sum is `value`: none if it is 0. Raises `Unfactorable` if there are no such."""
    _check_not_tangled(value)
    return _terms_of(value)


def _check_not_tangled(value: Value) -> None:
    """Steps such as `w - 0.1 * w` each double the paths from a product to the weight."""
    pending, visits = [(value, 0)], 0
    while pending:
        (value, depth), visits = pending.pop(), visits + 1
        if visits > _MOST_VISITS or depth > _DEEPEST:
            raise Unfactorable("it is changed too many times before it is used")
        if value.primitive in (*_SUMS, *_RULES) and value.primitive not in _ENDS:
            smallest, depth = math.prod(value.shape), depth + (value.primitive not in _SUMS)
            pending += [(x, depth) for x in _followed(value) if math.prod(x.shape) >= smallest]


def _followed(value: Value) -> Sequence[Value]:
    """The operands that a rule may go on to read."""
    if value.primitive in (p.mul_p, p.add_jaxvals_p, p.add_p):
        return list(map(_unbroadcast, value.inputs))
    return value.inputs[:1]


def _terms_of(value: Value) -> list[Term]:
    terms, pending = [], [value]
    while pending:  # Not a recursion, as an unrolled loop may add a thousand terms.
        value = pending.pop()
        if not jnp.issubdtype(value.aval.dtype, jnp.floating):
            raise Unfactorable(f"it has dtype {value.aval.dtype}")
        if _is_zero(value):
            continue
        if any(0 in x.shape for x in (value, *value.inputs)):
            raise Unfactorable("it comes from an empty array")
        if value.primitive in _SUMS:
            operands = value.inputs[:1] if value.primitive is p.scatter_add_p else value.inputs
            pending += [_same_size(value, operand) for operand in operands]
            terms += [scatter_term(value)] if value.primitive is p.scatter_add_p else []
        else:
            terms += _RULES.get(value.primitive, _unknown)(value)
    return terms


def _unknown(value: Value) -> list[Term]:
    if value.primitive is None:
        raise Unfactorable("it is also used directly, as by a penalty")
    raise Unfactorable(f"it comes from `{value.primitive.name}`, which has no rule")


def _same_size(value: Value, operand: Value) -> Value:
    """`operand`, which `value` must neither repeat nor sum."""
    if math.prod(operand.shape) != math.prod(value.shape):
        _unknown(value)
    return operand


def _unchanged(value: Value) -> list[Term]:
    """A cast, or a view that keeps the entries in order."""
    return _terms_of(_same_size(value, value.inputs[0]))


def _transposed(value: Value) -> list[Term]:
    order = value.params.get("permutation", value.params.get("dimensions"))
    operand = value.inputs[0]
    terms = _terms_of(operand)
    return terms if order is None else [term.transposed(operand.shape, order) for term in terms]


def _scaled(value: Value) -> list[Term]:
    """A product with a scalar, or a quotient by one."""
    operand, scalar = value.inputs[0], _unbroadcast(value.inputs[1])
    if value.primitive is p.mul_p and math.prod(scalar.shape) != 1:
        operand, scalar = value.inputs[1], _unbroadcast(operand)
    if math.prod(scalar.shape) != 1:
        raise Unfactorable("it is multiplied entry by entry")
    apply = jnp.multiply if value.primitive is p.mul_p else jnp.divide

    def scale(x: Array, scalar: Array) -> Array:
        return apply(*widen_alike(x, scalar.reshape(())))

    terms = _terms_of(_same_size(value, operand))
    if not terms:  # The scalar may be NaN.
        _unknown(value)
    return [dataclasses.replace(term, right=term.right.then(scale, scalar)) for term in terms]


def _negated(value: Value) -> list[Term]:
    terms = _terms_of(value.inputs[0])
    return [dataclasses.replace(term, right=term.right.then(jnp.negative)) for term in terms]


def _reversed(value: Value) -> list[Term]:
    terms = _terms_of(value.inputs[0])
    for dimension in value.params["dimensions"]:
        terms = [term.indexed(value.shape, dimension, slice(None, None, -1)) for term in terms]
    return terms


def _split(value: Value) -> list[Term]:
    """The gradient of one of several weights that were concatenated."""
    whole, sizes = value.inputs[0], value.params["sizes"]
    part = slice(sum(sizes[: value.index]), sum(sizes[: value.index + 1]))
    return [term.indexed(whole.shape, value.params["axis"], part) for term in _terms_of(whole)]


def _written_into_zeros(value: Value) -> list[Term]:
    return [slice_term(value)] if _is_zero(value.inputs[0]) else _unknown(value)


def _unbroadcast(value: Value) -> Value:
    while (
        value.primitive is p.broadcast_in_dim_p or getattr(value.primitive, "name", "") == "pvary"
    ):
        value = value.inputs[0]
    return value


def _is_zero(value: Value) -> bool:
    constant = _unbroadcast(value).constant
    return (
        constant is not None
        and not isinstance(constant, Tracer)
        and not np.ndim(constant)
        and bool(np.asarray(constant) == 0)
    )


_VIEWS = (
    p.broadcast_in_dim_p,
    p.convert_element_type_p,
    p.copy_p,
    p.name_p,
    p.reduce_sum_p,
    p.sharding_constraint_p,
    p.squeeze_p,
)
_RULES: dict[object, Rule] = {
    **dict.fromkeys(_VIEWS, _unchanged),
    p.conv_general_dilated_p: lambda value: [convolution_term(value)],
    p.div_p: _scaled,
    p.dot_general_p: lambda value: [product_term(value)],
    p.dynamic_update_slice_p: _written_into_zeros,
    p.mul_p: _scaled,
    p.neg_p: _negated,
    p.reshape_p: _transposed,
    p.rev_p: _reversed,
    lax.split_p: _split,
    p.transpose_p: _transposed,
}
_ENDS = (p.conv_general_dilated_p, p.dot_general_p, p.dynamic_update_slice_p)
