"""The rules by which a gradient is read backwards through a cast, a view or a scaling.

A rule takes a `Value` and returns terms that add up to it, or raises `Unfactorable`. Most rules
find the terms of their operand, and apply their primitive to those.
"""

import itertools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from fnops.loops.factoring._convolution import convolution_term
from fnops.loops.factoring._dot_general import dot_general_rule
from fnops.loops.factoring._lookup import slice_term
from fnops.loops.factoring._terms import Term, TermsOf, Unfactorable, widen_exactly
from fnops.loops.graph._values import Value

ADDITIONS = ("add", "add_any")
# These keep the entries in order, if they keep the size.
VIEWS = ("barrier", "broadcast_in_dim", "convert_element_type", "copy", "name", "reduce_sum")
VIEWS += ("reshard", "sharding_constraint", "squeeze")


def _view_rule(value: Value, terms_of: TermsOf) -> list[Term]:
    """A cast, or a view that keeps the entries in order, leaves the terms as they are."""
    return terms_of(same_size(value, value.inputs[value.index]))


def _transpose_rule(value: Value, terms_of: TermsOf) -> list[Term]:
    """This also serves `reshape`, which may transpose its operand first."""
    order, operand = permutation_of(value), value.inputs[0]
    terms = terms_of(operand)
    return terms if order is None else [term.transpose(operand.shape, order) for term in terms]


def _scale_rule(value: Value, terms_of: TermsOf) -> list[Term]:
    """A product with a scalar, or a quotient by one, scales the right factor."""
    operand, scalar = value.inputs[0], _unbroadcast(value.inputs[1])
    if value.op == "mul" and scalar.size != 1:
        operand, scalar = value.inputs[1], _unbroadcast(operand)
    if scalar.size != 1:
        raise no_rule(value)
    apply = jnp.multiply if value.op == "mul" else jnp.divide

    def scale(x: Array, scalar: Array) -> Array:
        return apply(*widen_exactly(x, scalar.reshape(())))

    terms = terms_of(same_size(value, operand))
    if not terms:  # Zero times the scalar need not be zero, since the scalar may be NaN.
        raise no_rule(value)
    return [term.map_right(scale, scalar) for term in terms]


def _neg_rule(value: Value, terms_of: TermsOf) -> list[Term]:
    return [term.map_right(jnp.negative) for term in terms_of(value.inputs[0])]


def _slice_rule(value: Value, terms_of: TermsOf) -> list[Term]:
    """It gives the gradient of a weight that was reversed, padded, concatenated or stacked."""
    operand, params = value.inputs[0], value.params
    if value.op == "rev":
        index = dict.fromkeys(params["dimensions"], slice(None, None, -1))
    elif value.op == "slice":
        strides = params["strides"] or [1] * len(value.shape)
        index = dict(
            enumerate(map(slice, params["start_indices"], params["limit_indices"], strides))
        )
    else:
        sizes = params["sizes"] if value.op == "split" else [1] * (value.index + 1)
        index = {params["axis"]: slice(sum(sizes[: value.index]), sum(sizes[: value.index + 1]))}
    terms, shape = terms_of(operand), list(operand.shape)
    for dimension, part in index.items():
        terms = [term.slice_in_dim(shape, dimension, part) for term in terms]
        shape[dimension] = len(range(shape[dimension])[part])
    return terms


def _pad_rule(value: Value, terms_of: TermsOf) -> list[Term]:
    """It gives the gradient of a weight that was sliced."""
    if not is_zero(value.inputs[1]):
        raise no_rule(value)
    operand = value.inputs[0]
    return [term.pad(operand.shape, value.params["padding_config"]) for term in terms_of(operand)]


def _concatenate_rule(value: Value, terms_of: TermsOf) -> list[Term]:
    """This also serves `stack`. They give the gradient of a weight that was split."""
    axis, terms = joined_axis(value), []
    sizes = [x.shape[axis] if value.op == "concatenate" else 1 for x in value.inputs]
    for operand, size, stop in zip(value.inputs, sizes, itertools.accumulate(sizes), strict=True):
        shape, config = list(value.shape), [(0, 0, 0)] * len(value.shape)
        shape[axis], config[axis] = size, (stop - size, value.shape[axis] - stop, 0)
        terms += [term.pad(shape, config) for term in terms_of(operand)]
    return terms


def _dynamic_update_slice_rule(value: Value, _: TermsOf) -> list[Term]:
    if not is_zero(value.inputs[0]):
        raise no_rule(value)
    return [slice_term(value)]


# By the name of the primitive. `_search` reads sums and loops itself.
RULES: dict[str | None, Callable[[Value, TermsOf], list[Term]]] = {
    **dict.fromkeys(VIEWS, _view_rule),
    **dict.fromkeys(("concatenate", "stack"), _concatenate_rule),
    **dict.fromkeys(("div", "mul"), _scale_rule),
    **dict.fromkeys(("reshape", "transpose"), _transpose_rule),
    **dict.fromkeys(("rev", "slice", "split", "unstack"), _slice_rule),
    "conv_general_dilated": lambda value, _: [convolution_term(value)],
    "dot_general": dot_general_rule,
    "dynamic_update_slice": _dynamic_update_slice_rule,
    "neg": _neg_rule,
    "pad": _pad_rule,
}


def permutation_of(value: Value) -> tuple[int, ...] | None:
    """How a `transpose` or a `reshape` orders its operand's axes. None keeps their order."""
    return value.params.get("dimensions" if value.op == "reshape" else "permutation")


def joined_axis(value: Value) -> int:
    """Of a `concatenate` or a `stack`."""
    return value.params["dimension" if value.op == "concatenate" else "axis"]


def no_rule(value: Value) -> Unfactorable:
    if value.op is None:
        return Unfactorable("it is also used directly, as by a penalty")
    if value.op in (*ADDITIONS, "broadcast_in_dim", "div", "mul", "reduce_sum", "select_n"):
        return Unfactorable("it is used entry by entry")
    return Unfactorable(f"it comes from `{value.op}`, which has no rule")


def same_size(value: Value, operand: Value) -> Value:
    """Returns `operand`, after checking that `value` neither repeats nor sums it."""
    if operand.size != value.size:
        raise no_rule(value)
    return operand


def is_zero(value: Value) -> bool:
    """Whether `value` is known while tracing to be a broadcast 0."""
    constant = _unbroadcast(value).constant
    return (
        constant is not None
        and not isinstance(constant, Tracer)
        and not np.ndim(constant)
        and bool(np.asarray(constant) == 0)
    )


def _unbroadcast(value: Value) -> Value:
    """The value before any broadcasts, whether along array axes or `shard_map` axes."""
    while value.op in ("barrier", "broadcast_in_dim", "pvary"):
        value = value.inputs[value.index]
    return value
