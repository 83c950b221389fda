"""What compilers and devices do: XLA regroups sums around constants, and a GPU keeps subnormals."""

import jax
import numpy as np
import pytest

from tests.contracts import harness as h
from tests.support import quick_jit, with_subnormals

pytestmark = pytest.mark.extended


@h.rows(costly=True)
@pytest.mark.oldest
def test_each_argument_as_a_constant(row):
    def with_constants(*inputs):
        return [
            h.product(row)(*inputs[:i], constant, *inputs[i + 1 :])
            for i, constant in enumerate(row.inputs)
        ]

    expected = h.derivatives(row).values
    h.assert_outputs(
        row, quick_jit(with_constants)(*row.inputs), [expected] * len(row.inputs), 2e-5
    )


@h.rows(lambda row: not row.name.endswith("_log_prob"))
def test_subnormal_numbers_that_are_kept(row):
    """They make no NaN or infinity that a CPU's zeros would not. Families have their own test."""

    def both(*inputs):
        return h.product(row)(*inputs), h.gradient(row, h.product(row))(*inputs)

    kept = with_subnormals(both)
    for i, x in enumerate(row.inputs):
        every_third = np.arange(x.size).reshape(x.shape) % 3 == 0
        for small in every_third, np.True_:
            tiny, zero = (np.where(small, x * np.float32(size), x) for size in (1e-41, 0))
            ours = kept(*row.inputs[:i], tiny, *row.inputs[i + 1 :])
            flushed = kept(*row.inputs[:i], zero, *row.inputs[i + 1 :])
            for a, b in zip(*map(jax.tree.leaves, (ours, flushed)), strict=True):
                assert np.isfinite(np.asarray(a)[np.isfinite(b)]).all(), i
