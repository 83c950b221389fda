"""Splitting a gradient into parts that hold different entries of it.

The squared norms of such parts add up, so each can have a form of its own. A weight that the model
slices has one part for each slice.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.dtypes import widen_alike
from fnops._sharding.explicit import replicate
from fnops.loops.factoring._rules import VIEWS, is_zero, joined_axis, permutation_of
from fnops.loops.factoring._search import Search
from fnops.loops.graph._values import Call, Value

Window = tuple[range, ...]  # The indices that a part has along each axis.


class Split(NamedTuple):
    parts: Sequence[Value]
    join: Callable[..., Array]  # From arrays like the parts to one like the whole.


def split(value: Value, search: Search) -> Split | None:
    """The parts of `value`, which are just one if it is a view. None if it has no parts."""
    search.visit(value)
    if (operand := _viewed(value)) is not None:
        return Split([operand], functools.partial(_view, value))
    if value.op in ("concatenate", "stack"):
        join = jnp.concatenate if value.op == "concatenate" else jnp.stack
        return Split(value.inputs, lambda *xs: join(list(map(replicate, xs)), joined_axis(value)))
    return _split_sum_of_pads(value, search)


def _viewed(value: Value) -> Value | None:
    """The operand that has the same entries as `value`, in any order or precision."""
    if value.op not in (*VIEWS, "reshape", "transpose"):
        return None
    operand = value.inputs[value.index]
    is_float = jnp.issubdtype(operand.aval.dtype, jnp.floating)
    return operand if is_float and operand.size == value.size else None


def _view(value: Value, x: Array) -> Array:
    if (order := permutation_of(value)) is not None:
        x = x.transpose(order)
    return x if x.shape == value.shape else replicate(x).reshape(value.shape)


def _split_sum_of_pads(value: Value, search: Search) -> Split | None:
    by_window: dict[Window, list[Value]] = {}
    for addend in search.addends(value, enters_updates=False):
        while addend.op in VIEWS and (operand := _viewed(addend)) is not None:
            search.visit(addend := operand)
        if addend.shape != value.shape or (window := _window(addend)) is None:
            return None
        by_window.setdefault(window, []).append(addend)
    if not by_window or any(itertools.starmap(_overlap, itertools.combinations(by_window, 2))):
        return None
    configs = [pads[0].params["padding_config"] for pads in by_window.values()]

    def join(*parts: Array) -> Array:
        zero = jnp.zeros((), parts[0].dtype)
        padded = (lax.pad(replicate(x), zero, c) for x, c in zip(parts, configs, strict=True))
        return functools.reduce(jnp.add, padded)

    return Split([_sum([pad.inputs[0] for pad in pads]) for pads in by_window.values()], join)


def _window(value: Value) -> Window | None:
    """Where a `pad` puts its operand among zeros. None for any other value."""
    if value.op != "pad" or not is_zero(value.inputs[1]):
        return None
    config = value.params["padding_config"]
    if any(low < 0 or high < 0 for low, high, _ in config):
        return None
    pairs = zip(config, value.shape, strict=True)
    return tuple(range(low, size - high, interior + 1) for (low, high, interior), size in pairs)


def _overlap(a: Window, b: Window) -> bool:
    def share_an_index(x: range, y: range) -> bool:
        return x.start < y.stop and y.start < x.stop and any(i in y for i in x)

    return all(map(share_an_index, a, b))


def _sum(values: list[Value]) -> Value:
    if len(values) == 1:
        return values[0]

    def add(*arrays: Array) -> Array:
        total = functools.reduce(jnp.add, widen_alike(*map(replicate, arrays)))
        return total.astype(aval.dtype)

    aval = max((value.aval for value in values), key=lambda aval: aval.dtype.itemsize)
    return Call(add, values, aval, op="add").result
