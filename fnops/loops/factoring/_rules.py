"""Reading a gradient backwards through sums, casts and views, down to the terms that make it.

A rule takes a `Value` and returns terms that add up to it, or raises `Unfactorable`. Most rules
find the terms of their operand, and apply their primitive to those.
"""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.extend.core import primitives as p

from fnops._core.dtypes import widen_alike
from fnops.loops.factoring._convolution import convolution_term
from fnops.loops.factoring._dot_general import dot_general_term
from fnops.loops.factoring._graph import Value
from fnops.loops.factoring._lookup import scatter_term, slice_term
from fnops.loops.factoring._terms import Term, Unfactorable

Rule = Callable[[Value], list[Term]]

_MAX_VISITS, _MAX_DEPTH = 50_000, 64


def find_terms(grad: Value) -> list[Term]:
    """Terms whose sum is `grad`, or none if it is 0. Raises `Unfactorable` if there are no such."""
    _check_search_size(grad)
    return _terms_of(grad)


def _terms_of(value: Value) -> list[Term]:
    terms, pending = [], [value]
    while pending:  # Sums are not read by recursion, as an unrolled loop may add a thousand terms.
        value = pending.pop()
        if not jnp.issubdtype(value.aval.dtype, jnp.floating):
            raise Unfactorable(f"it has dtype {value.aval.dtype}")
        if _is_zero(value):
            continue
        if any(0 in x.shape for x in (value, *value.inputs)):
            raise Unfactorable("it comes from an empty array")
        if value.primitive is p.scatter_add_p:
            pending.append(_same_size(value, value.inputs[0]))
            terms.append(scatter_term(value))
        elif value.primitive in _ADDITIONS:
            pending += [_same_size(value, operand) for operand in value.inputs]
        elif value.primitive in _RULES:
            terms += _RULES[value.primitive](value)
        else:
            raise _no_rule(value)
    return terms


def _view_rule(value: Value) -> list[Term]:
    """A cast, or a view that keeps the entries in order, leaves the terms as they are."""
    return _terms_of(_same_size(value, value.inputs[0]))


def _transpose_rule(value: Value) -> list[Term]:
    """This also serves `reshape`, which may transpose its operand first."""
    order = value.params.get("permutation", value.params.get("dimensions"))
    operand = value.inputs[0]
    terms = _terms_of(operand)
    return terms if order is None else [term.transpose(operand.shape, order) for term in terms]


def _scale_rule(value: Value) -> list[Term]:
    """A product with a scalar, or a quotient by one, scales the right factor."""
    operand, scalar = value.inputs[0], _unbroadcast(value.inputs[1])
    if value.primitive is p.mul_p and math.prod(scalar.shape) != 1:
        operand, scalar = value.inputs[1], _unbroadcast(operand)
    if math.prod(scalar.shape) != 1:
        raise Unfactorable("it is multiplied entry by entry")
    apply = jnp.multiply if value.primitive is p.mul_p else jnp.divide

    def scale(x: Array, scalar: Array) -> Array:
        return apply(*widen_alike(x, scalar.reshape(())))

    terms = _terms_of(_same_size(value, operand))
    if not terms:  # Zero times the scalar need not be zero, since the scalar may be NaN.
        raise _no_rule(value)
    return [term.map_right(scale, scalar) for term in terms]


def _neg_rule(value: Value) -> list[Term]:
    return [term.map_right(jnp.negative) for term in _terms_of(value.inputs[0])]


def _rev_rule(value: Value) -> list[Term]:
    terms = _terms_of(value.inputs[0])
    for dimension in value.params["dimensions"]:
        terms = [term.slice_in_dim(value.shape, dimension, slice(None, None, -1)) for term in terms]
    return terms


def _split_rule(value: Value) -> list[Term]:
    """A split gives the gradient of one of several weights that were concatenated."""
    operand, sizes, axis = value.inputs[0], value.params["sizes"], value.params["axis"]
    part = slice(sum(sizes[: value.index]), sum(sizes[: value.index + 1]))
    return [term.slice_in_dim(operand.shape, axis, part) for term in _terms_of(operand)]


def _dynamic_update_slice_rule(value: Value) -> list[Term]:
    if not _is_zero(value.inputs[0]):
        raise _no_rule(value)
    return [slice_term(value)]


_ADDITIONS = (p.add_jaxvals_p, p.add_p)
_VIEWS = (
    p.broadcast_in_dim_p,
    p.convert_element_type_p,
    p.copy_p,
    p.name_p,
    p.reduce_sum_p,
    p.sharding_constraint_p,
    p.squeeze_p,
)
# These rules make a new term, so the search ends at them.
_TERM_RULES: dict[object, Rule] = {
    p.conv_general_dilated_p: lambda value: [convolution_term(value)],
    p.dot_general_p: lambda value: [dot_general_term(value)],
    p.dynamic_update_slice_p: _dynamic_update_slice_rule,
}
# These rules go on to read an operand.
_OPERAND_RULES: dict[object, Rule] = {
    **dict.fromkeys(_VIEWS, _view_rule),
    p.div_p: _scale_rule,
    p.mul_p: _scale_rule,
    p.neg_p: _neg_rule,
    p.reshape_p: _transpose_rule,
    p.rev_p: _rev_rule,
    lax.split_p: _split_rule,
    p.transpose_p: _transpose_rule,
}
_RULES = _TERM_RULES | _OPERAND_RULES


def _check_search_size(value: Value) -> None:
    """Refuses a search that would take too long, or recurse too deeply.

    Each step such as `w - 0.1 * w` doubles the number of paths from a product to the weight.
    """
    pending, visits = [(value, 0)], 0
    while pending:
        (value, depth), visits = pending.pop(), visits + 1
        if visits > _MAX_VISITS or depth > _MAX_DEPTH:
            raise Unfactorable("it is changed too many times before it is used")
        recurses = value.primitive in _OPERAND_RULES
        if recurses or value.primitive in (*_ADDITIONS, p.scatter_add_p):
            size = math.prod(value.shape)
            pending += [
                (x, depth + recurses) for x in _operands(value) if math.prod(x.shape) >= size
            ]


def _operands(value: Value) -> Sequence[Value]:
    """The operands that a rule may go on to read."""
    if value.primitive in (p.mul_p, *_ADDITIONS):
        return list(map(_unbroadcast, value.inputs))
    return value.inputs[:1]


def _no_rule(value: Value) -> Unfactorable:
    if value.primitive is None:
        return Unfactorable("it is also used directly, as by a penalty")
    return Unfactorable(f"it comes from `{value.primitive.name}`, which has no rule")


def _same_size(value: Value, operand: Value) -> Value:
    """Returns `operand`, after checking that `value` neither repeats nor sums it."""
    if math.prod(operand.shape) != math.prod(value.shape):
        raise _no_rule(value)
    return operand


def _unbroadcast(value: Value) -> Value:
    """The value before any broadcasts, whether along array axes or `shard_map` axes."""
    while (
        value.primitive is p.broadcast_in_dim_p or getattr(value.primitive, "name", "") == "pvary"
    ):
        value = value.inputs[0]
    return value


def _is_zero(value: Value) -> bool:
    """Whether `value` is known while tracing to be a broadcast 0."""
    constant = _unbroadcast(value).constant
    return (
        constant is not None
        and not isinstance(constant, Tracer)
        and not np.ndim(constant)
        and bool(np.asarray(constant) == 0)
    )
