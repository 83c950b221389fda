"""Every op on every kind of input: dtypes, lists, and numbers that change."""

import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.contracts import harness as h
from tests.support import quick_jit


@h.rows()
def test_bfloat16(row):
    check_float_dtype(row, "bfloat16")


@h.rows(costly=True)
@pytest.mark.extended
def test_float16(row):
    check_float_dtype(row, "float16")


@h.rows()
@pytest.mark.extended
def test_float64(row):
    check_float_dtype(row, "float64")


def check_float_dtype(row, dtype):
    with jax.enable_x64(dtype == "float64"):
        inputs = [x.astype(jnp.dtype(dtype)) for x in row.inputs]
        outputs, expected = quick_jit(h.product(row))(*inputs), h.reference(row)(*inputs)
    names = {"same": dtype, "wide": jnp.promote_types(dtype, "float32"), "int": "int32"}
    assert [y.dtype for y in outputs] == [names.get(kind, kind) for kind in row.dtypes]
    for output, truth in zip(outputs, expected, strict=True):
        tolerances = {"float16": 2**-10, "bfloat16": 2**-7, "float64": 1e-12}
        rtol = tolerances.get(dtype if row.rounds_to_input else output.dtype.name, 1e-5)
        h.assert_outputs(row, output, truth, rtol)


@h.rows(lambda row: row.integers)
def test_integers(row):
    inputs = [np.ceil(4 * x).astype(np.int32) for x in row.inputs]
    outputs = quick_jit(h.product(row))(*inputs)
    assert outputs[0].dtype == row.integers
    h.assert_outputs(row, outputs, h.reference(row)(*inputs))


@h.rows(
    lambda row: row.integers and not re.match(r"fnops.(tree|l[12]_penalty|multiscale)", row.name)
)
def test_nested_lists(row):
    """In a pytree, a list would be a container."""
    first, *rest = row.inputs
    outputs = jax.eval_shape(lambda: h.product(row)(first.tolist(), *rest))
    chex.assert_trees_all_equal_shapes_and_dtypes(
        outputs, jax.eval_shape(h.product(row), *row.inputs)
    )


@h.rows(lambda row: row.scalars)
def test_changing_a_number_does_not_recompile(row):
    first, second = h.scalars(row, 0), h.scalars(row, 1)
    h.product(row, **first)(*row.inputs)
    with jax.no_tracing(True):
        outputs = h.product(row, **second)(*row.inputs)
    h.assert_outputs(row, outputs, h.reference(row, **second)(*row.inputs))


@h.rows(lambda row: row.scalars)
def test_numbers_may_be_traced(row):
    traced = jax.eval_shape(lambda numbers: h.product(row, **numbers)(*row.inputs), h.scalars(row))
    chex.assert_trees_all_equal_shapes_and_dtypes(
        traced, jax.eval_shape(h.product(row), *row.inputs)
    )
