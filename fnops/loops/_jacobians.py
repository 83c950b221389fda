"""Jacobians, from a chunk of rows or columns at a time."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.arguments import checked_chunk_size, function
from fnops._core.dtypes import common_dtype, floating
from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.shapes import is_larger
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.trees.paths import PyTree
from fnops._sharding.varying import cast_varying_as_result
from fnops.loops._batch_size import batch_size
from fnops.loops._maps import pfor


def jacobian(fn: Callable[..., PyTree], *, chunk_size: int | None = None) -> Callable[..., PyTree]:
    """A function that gives the Jacobian of `fn` in its first argument, as `jax.jacobian` does.

    It takes forward mode if there are fewer inputs than outputs, and otherwise reverse mode. If
    `fn` supports only one, because of a `custom_vjp` or a `while_loop`, it takes that.

    Args:
        fn: From a pytree of real arrays, and any other arguments, to a pytree of float arrays.
        chunk_size: How many rows or columns to compute at a time. None takes all at once.

    Returns:
        A function of `fn`'s arguments. Its result is a tree like the output, each of whose leaves
        is a tree like the input, with arrays of shape `(*output.shape, *input.shape)`.

    Examples:
        >>> print(fnops.jacobian(jnp.cumsum, chunk_size=2)(jnp.ones(3)))
        [[1. 0. 0.]
         [1. 1. 0.]
         [1. 1. 1.]]
    """
    return _jacobian_of("jacobian", fn, chunk_size, batch_ndims=0)


def batch_jacobian(
    fn: Callable[..., PyTree], *, chunk_size: int | None = None
) -> Callable[..., PyTree]:
    """As `jacobian`, for an `fn` from `(B, *n)` to `(B, *m)`: each row's own, as `(B, *m, *n)`.

    Rows must be independent, which is not checked: batch norm in training gives a wrong result.
    `chunk_size` counts rows or columns of one example's Jacobian, and `fn` sees the whole batch.

    Examples:
        >>> print(fnops.batch_jacobian(lambda x: x[:, :1] * x[:, 1:])(jnp.array([[2, 3], [4, 5]])))
        [[[3. 2.]]
        <BLANKLINE>
         [[5. 4.]]]
    """
    return _jacobian_of("batch_jacobian", fn, chunk_size, batch_ndims=1)


def _jacobian_of(name: str, fn: Callable, chunk_size: int | None, batch_ndims: int) -> Callable:
    with error_context(name):
        fn, chunk_size = function("fn", fn), checked_chunk_size(chunk_size)

    @allows_scalar_transfers
    @error_context(name)
    def evaluate(x: PyTree, /, *args: Any, **kwargs: Any) -> PyTree:
        def call(x: PyTree) -> PyTree:
            return fn(x, *args, **kwargs)

        x = cast_varying_as_result(call, jax.tree.map(lambda leaf: floating("x", leaf), x))
        y = jax.eval_shape(call, x)
        _check_output(x, y, batch_ndims)
        if not (jax.tree.leaves(x) and jax.tree.leaves(y)):
            return jax.tree.map(lambda _: x, y)
        first, second = _by_rows, _by_columns
        if is_larger(sum(_sizes(y, batch_ndims)) - sum(_sizes(x, batch_ndims)), 0):
            first, second = second, first
        try:
            blocks = first(call, x, batch_ndims, chunk_size)
        except (TypeError, ValueError):  # What JAX raises for a mode that `fn` lacks.
            blocks = second(call, x, batch_ndims, chunk_size)

        def block(part: Array, output: Any, input: Array) -> Array:
            part = part.reshape(*output.shape, *input.shape[batch_ndims:])
            return part.astype(common_dtype(output.dtype, input.dtype))

        inputs, inner = jax.tree.flatten(x)
        outputs, outer = jax.tree.flatten(y)
        return outer.unflatten(
            inner.unflatten(map(block, row, itertools.repeat(output), inputs))
            for row, output in zip(blocks, outputs, strict=True)
        )

    return evaluate


def _check_output(x: PyTree, y: PyTree, batch_ndims: int) -> None:
    for leaf in jax.tree.leaves(y):
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            raise ArgumentTypeError(f"`fn` returns dtype {leaf.dtype}; return only float arrays")
        if batch_ndims and leaf.shape[:1] != (rows := batch_size("x", x),):
            raise ArgumentError(f"`fn` returns shape {leaf.shape} for {rows} rows; keep axis 0")


def _by_columns(call: Callable, x: PyTree, batch_ndims: int, chunk_size: int | None) -> list:
    """Per output and input, an array whose last axis runs over the input's entries."""
    _, push = jax.linearize(call, x)
    outputs = _on_basis(push, x, batch_ndims, chunk_size)
    return [[jnp.moveaxis(part, 0, -1) for part in parts] for parts in outputs]


def _by_rows(call: Callable, x: PyTree, batch_ndims: int, chunk_size: int | None) -> list:
    """Per output and input, an array whose axis after the batch runs over the output's entries."""
    y, pull = jax.vjp(call, x)
    inputs = _on_basis(pull, y, batch_ndims, chunk_size)
    return [[jnp.moveaxis(p, 0, batch_ndims) for p in parts] for parts in zip(*inputs, strict=True)]


def _on_basis(linear: Callable, like: PyTree, batch_ndims: int, chunk_size: int | None) -> list:
    """`linear` on each unit vector. Per leaf of its result, the stack for each leaf of `like`."""
    leaves, structure = jax.tree.flatten(like)
    bounds = [0, *itertools.accumulate(_sizes(like, batch_ndims))]
    spans = list(itertools.pairwise(bounds))

    def on_unit(index: Array) -> list[Array]:
        def unit(leaf: Array, span: tuple[int, int]) -> Array:
            shape = (1,) * batch_ndims + leaf.shape[batch_ndims:]
            one_hot = jnp.arange(*span, dtype=jnp.int32).reshape(shape) == index
            return jnp.zeros_like(leaf) + one_hot.astype(leaf.dtype)

        return jax.tree.leaves(linear(structure.unflatten(map(unit, leaves, spans))))

    stacks = pfor(on_unit, bounds[-1], chunk_size=chunk_size)
    return [[stack[start:stop] for start, stop in spans] for stack in stacks]


def _sizes(tree: PyTree, batch_ndims: int) -> list[int]:
    return [math.prod(leaf.shape[batch_ndims:]) for leaf in jax.tree.leaves(tree)]
