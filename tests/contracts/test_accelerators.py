"""Every op, forward and backward, as it is lowered for a GPU and a TPU."""

import re

import jax
import pytest

from tests.contracts import harness as h
from tests.support import assert_close_normwise, quick_jit

pytestmark = pytest.mark.extended

# One row for each kind of code that the CPU does not run.
TUNED_FOR_ACCELERATORS = (
    r"\.(lp_pool|layer_norm|batch_norm training|softmax_cross_entropy ids|clipped_grad|lars|sgld)$"
)


def exported(row, *platforms, **options):
    def both(*inputs):
        return h.product(row)(*inputs), h.gradient(row, h.product(row))(*inputs)

    return jax.export.export(jax.jit(both), platforms=platforms, **options)(*row.inputs)


@h.rows(lambda row: not row.name.endswith(" gpu"))
def test_lowers_for_a_gpu_and_a_tpu_without_float64_callbacks_or_rough_products(row):
    """Serializing fails if the op has a side effect, which would also slow every dispatch."""
    with jax.default_matmul_precision(None):
        text = jax.export.deserialize(exported(row, "cuda", "tpu").serialize()).mlir_module()
    assert not re.search(
        r"f64>|custom_call @\w*callback|stablehlo\.(infeed|outfeed|send|recv)", text
    )
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert row.projects or all("HIGHEST" in product for product in products)


@h.rows(lambda row: re.search(TUNED_FOR_ACCELERATORS, row.name))
def test_the_tpus_program_is_right_on_the_cpu(row):
    """A GPU takes the same branches, but its program calls kernels that the CPU lacks."""
    program = exported(row, "tpu", disabled_checks=[jax.export.DisabledSafetyCheck.platform()])
    values, gradients = quick_jit(program.call)(*row.inputs)
    h.assert_outputs(row, values, h.reference(row)(*row.inputs))
    assert_close_normwise(gradients, h.derivatives(row).gradients, 1e-4)
