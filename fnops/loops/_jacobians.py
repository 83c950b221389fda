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

Blocks = list[list[Array]]  # One block of the Jacobian for each output leaf and input leaf.


def _forward_mode(fn: Callable, x: PyTree, batch_ndims: int, chunk_size: int | None) -> Blocks:
    """Each column is the JVP of a unit vector. A block's last axis runs over the input."""
    _, jvp = jax.linearize(fn, x)
    columns = _map_basis(jvp, x, batch_ndims, chunk_size)
    return [[jnp.moveaxis(block, 0, -1) for block in blocks] for blocks in columns]


def _reverse_mode(fn: Callable, x: PyTree, batch_ndims: int, chunk_size: int | None) -> Blocks:
    """Each row is the VJP of a unit vector. A block's axis after the batch runs over the output."""
    y, vjp = jax.vjp(fn, x)
    rows = zip(*_map_basis(vjp, y, batch_ndims, chunk_size), strict=True)
    return [[jnp.moveaxis(block, 0, batch_ndims) for block in blocks] for blocks in rows]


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
    return _make_jacobian("jacobian", fn, chunk_size, batch_ndims=0)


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
    return _make_jacobian("batch_jacobian", fn, chunk_size, batch_ndims=1)


def _make_jacobian(name: str, fn: Callable, chunk_size: int | None, batch_ndims: int) -> Callable:
    with error_context(name):
        fn, chunk_size = function("fn", fn), checked_chunk_size(chunk_size)

    @allows_scalar_transfers
    @error_context(name)
    def evaluate(x: PyTree, /, *args: Any, **kwargs: Any) -> PyTree:
        def fn_of_x(x: PyTree) -> PyTree:
            return fn(x, *args, **kwargs)

        x = cast_varying_as_result(fn_of_x, jax.tree.map(lambda leaf: floating("x", leaf), x))
        y = jax.eval_shape(fn_of_x, x)
        _check_output(x, y, batch_ndims)
        if not (jax.tree.leaves(x) and jax.tree.leaves(y)):
            return jax.tree.map(lambda _: x, y)
        cheaper_mode, other_mode = _reverse_mode, _forward_mode
        if is_larger(sum(_sizes(y, batch_ndims)) - sum(_sizes(x, batch_ndims)), 0):
            cheaper_mode, other_mode = _forward_mode, _reverse_mode
        try:
            blocks = cheaper_mode(fn_of_x, x, batch_ndims, chunk_size)
        except (TypeError, ValueError):  # JAX raises these for a mode that `fn` lacks.
            blocks = other_mode(fn_of_x, x, batch_ndims, chunk_size)
        return _unflatten_blocks(blocks, x, y, batch_ndims)

    return evaluate


def _check_output(x: PyTree, y: PyTree, batch_ndims: int) -> None:
    for leaf in jax.tree.leaves(y):
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            raise ArgumentTypeError(f"`fn` returns dtype {leaf.dtype}; return only float arrays")
        if batch_ndims and leaf.shape[:1] != (rows := batch_size("x", x),):
            raise ArgumentError(f"`fn` returns shape {leaf.shape} for {rows} rows; keep axis 0")


def _map_basis(linear: Callable, like: PyTree, batch_ndims: int, chunk_size: int | None) -> Blocks:
    """Applies `linear` to each unit vector of the space of `like`, the same for every example.

    Entry `[i][j]` stacks leaf `i` of the results, over the unit vectors of leaf `j` of `like`.
    """
    leaves, structure = jax.tree.flatten(like)
    offsets = [0, *itertools.accumulate(_sizes(like, batch_ndims))]
    spans = list(itertools.pairwise(offsets))

    def apply_to_unit_vector(index: Array) -> list[Array]:
        def one_hot(leaf: Array, span: tuple[int, int]) -> Array:
            shape = (1,) * batch_ndims + leaf.shape[batch_ndims:]
            is_index = jnp.arange(*span, dtype=jnp.int32).reshape(shape) == index
            return jnp.zeros_like(leaf) + is_index.astype(leaf.dtype)

        return jax.tree.leaves(linear(structure.unflatten(map(one_hot, leaves, spans))))

    stacks = pfor(apply_to_unit_vector, offsets[-1], chunk_size=chunk_size)
    return [[stack[start:stop] for start, stop in spans] for stack in stacks]


def _unflatten_blocks(blocks: Blocks, x: PyTree, y: PyTree, batch_ndims: int) -> PyTree:
    """A tree like `y` of trees like `x`, with each block in its final shape and dtype."""

    def reshape(block: Array, output: Any, input: Array) -> Array:
        block = block.reshape(*output.shape, *input.shape[batch_ndims:])
        return block.astype(common_dtype(output.dtype, input.dtype))

    inputs, in_tree = jax.tree.flatten(x)
    outputs, out_tree = jax.tree.flatten(y)
    return out_tree.unflatten(
        in_tree.unflatten(map(reshape, row, itertools.repeat(output), inputs))
        for row, output in zip(blocks, outputs, strict=True)
    )


def _sizes(tree: PyTree, batch_ndims: int) -> list[int]:
    return [math.prod(leaf.shape[batch_ndims:]) for leaf in jax.tree.leaves(tree)]
