"""Turns a row of the contract table into functions that the tests can transform."""

import collections
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.contracts.table import (
    LIKE_OTHER_ROWS,
    MADE_OF_OTHER_ROWS,
    PRODUCT,
    REFERENCE,
    ROWS,
    short_name,
)
from tests.support import assert_close, assert_close_normwise, float64, normal, quick_jit

Derivatives = collections.namedtuple("Derivatives", "values gradients tangents curvature")


def rows(keep=lambda row: True, *, always=False, costly=False):
    """Parametrizes a test by the rows that `keep` accepts.

    With `always`, `make test` runs it even for the `extended` rows. A `costly` test leaves the rows
    that are like others to `make test-exhaustive`.
    """

    def marks(row):
        spared = LIKE_OTHER_ROWS if costly else () if always else MADE_OF_OTHER_ROWS
        if short_name(row) in spared:
            return [pytest.mark.extended, pytest.mark.exhaustive]
        is_rerun = row.name.endswith(" gpu")
        return [pytest.mark.extended] * (row.extended and (is_rerun or not always))

    chosen = [pytest.param(row, id=row.name, marks=marks(row)) for row in filter(keep, ROWS)]
    return pytest.mark.parametrize("row", chosen)


def scalars(row, which=0):
    return {name: values[which] for name, values in row.scalars.items()}


def product(row, **options):
    """The op as a function from the row's inputs to a list of arrays."""
    options = scalars(row) | options
    return lambda *inputs: jax.tree.leaves(row.call(PRODUCT, *inputs, **options))


def reference(row, **options):
    options = scalars(row) | options
    return lambda *inputs: jax.tree.leaves(row.call(REFERENCE, *float64(inputs), **options))


def objective(row, function):
    """A scalar that depends on every smooth output, and that curves even where the op does not."""

    def total(*inputs):
        outputs = function(*inputs)[: row.smooth]
        return sum((y * (normal(*y.shape, seed=7) + y / 8)).sum() for y in outputs)

    return total


def gradient(row, function):
    return jax.grad(objective(row, function), range(len(row.inputs)))


def values_and_gradients(row, function):
    return quick_jit(lambda *inputs: (function(*inputs), gradient(row, function)(*inputs)))


@functools.lru_cache(2)
def plain(row):
    """The op's values and gradients under `jit` alone, which other transforms must reproduce."""
    return values_and_gradients(row, product(row))


@functools.lru_cache(2)
def derivatives(row):
    """The values, the gradients, and how both change along `direction(row)`, from one program."""

    def with_tangents(*inputs):
        smooth, move = lambda *x: product(row)(*x)[: row.smooth], direction(row)
        gradients, curvature = jax.jvp(gradient(row, product(row)), inputs, move)
        tangents = jax.jvp(smooth, inputs, move)[1]
        return Derivatives(product(row)(*inputs), gradients, tangents, curvature)

    return jax.device_get(quick_jit(with_tangents)(*row.inputs))


def first_order(row):
    """The values and the gradients, from the cheapest program that `make test` has for the row."""
    return plain(row)(*row.inputs) if row.extended else derivatives(row)[:2]


def direction(row, only=None):
    """A random move of all inputs, or of one."""
    moves = (normal(*x.shape, seed=20 + i) for i, x in enumerate(row.inputs))
    return tuple(move * np.float32(only in (None, i)) for i, move in enumerate(moves))


def moved(row, move, step):
    return [x + step * dx for x, dx in zip(float64(row.inputs), float64(move), strict=True)]


def dot(first, second):
    return sum(jnp.sum(a * b) for a, b in zip(first, second, strict=True))


def variants(row, count):
    """Different inputs for `count` independent calls."""
    return [[x * np.float32(1 + i / 4) for x in row.inputs] for i in range(count)]


def stack(calls):
    return [np.stack(parts) for parts in zip(*calls, strict=True)]


def assert_outputs(row, actual, expected, rtol=1e-5):
    """Element by element, unless the op's outputs are sums that may cancel."""
    (assert_close_normwise if row.cancels else assert_close)(actual, expected, rtol)
