"""Every op on every kind of input: dtypes, lists, and numbers that change."""

import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.contracts import harness as h
from tests.support import assert_close, quick_jit


@h.rows()
@pytest.mark.parametrize(
    "dtype", [pytest.param("float16", marks=pytest.mark.extended), "bfloat16", "float64"]
)
def test_float_dtypes(row, dtype):
    with jax.enable_x64(dtype == "float64"):
        inputs = [jnp.asarray(x, dtype) for x in row.inputs]
        outputs, expected = quick_jit(h.product(row))(*inputs), h.reference(row)(*inputs)
        gradients = jax.eval_shape(h.gradient(row, h.product(row)), *inputs)
    names = {"same": dtype, "wide": jnp.promote_types(dtype, "float32"), "int": "int32"}
    assert [y.dtype for y in outputs] == [names.get(kind, kind) for kind in row.dtypes]
    assert all(gradient.dtype == dtype for gradient in gradients)
    for output, truth in zip(outputs, expected, strict=True):
        tolerances = {"float16": 2**-10, "bfloat16": 2**-7, "float64": 1e-12}
        assert_close(
            output, truth, tolerances.get(dtype if row.rounds_to_input else output.dtype.name, 1e-5)
        )


@h.rows(lambda row: row.integers)
def test_integers(row):
    inputs = [np.ceil(4 * x).astype(np.int32) for x in row.inputs]
    outputs = h.product(row)(*inputs)
    assert outputs[0].dtype == row.integers
    assert_close(outputs, h.reference(row)(*inputs))


@h.rows(
    lambda row: row.integers and not re.match(r"fnops.(tree|l[12]_penalty|multiscale)", row.name)
)
def test_nested_lists(row):
    """In a pytree, a list would be a container."""
    outputs = h.product(row)(row.inputs[0].tolist(), *row.inputs[1:])
    assert_close(outputs, h.reference(row)(*row.inputs))


@h.rows(lambda row: row.scalars)
def test_changing_a_number_does_not_recompile(row):
    chex.clear_trace_counter()

    @quick_jit
    @chex.assert_max_traces(n=1)
    def traced(inputs, scalars):
        return h.product(row, **scalars)(*inputs)

    first, second = h.scalars(row, 0), h.scalars(row, 1)
    expected = h.reference(row, **second)(*row.inputs)
    traced(row.inputs, first)
    assert_close(traced(row.inputs, second), expected)

    h.product(row, **first)(*row.inputs)
    with jax.no_tracing(True):
        outputs = h.product(row, **second)(*row.inputs)
    assert_close(outputs, expected)
