"""Every op, forward and backward, as it is lowered for a GPU and a TPU."""

import re

import jax
import pytest

from tests.contracts import harness as h
from tests.support import assert_close, quick_jit

pytestmark = pytest.mark.extended


def exported(row, platform, **options):
    def both(*inputs):
        return h.product(row)(*inputs), h.gradient(row, h.product(row))(*inputs)

    return jax.export.export(jax.jit(both), platforms=[platform], **options)(*row.inputs)


@h.rows()
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_lowers_without_float64_callbacks_or_rough_products(row, platform):
    """Serializing fails if the op has a side effect, which would also slow every dispatch."""
    with jax.default_matmul_precision(None):
        text = jax.export.deserialize(exported(row, platform).serialize()).mlir_module()
    assert not re.search(
        r"f64>|custom_call @\w*callback|stablehlo\.(infeed|outfeed|send|recv)", text
    )
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert row.projects or all("HIGHEST" in product for product in products)


@h.rows()
def test_the_tpus_program_is_right_on_the_cpu(row):
    """A GPU takes the same branches, but its program calls kernels that the CPU lacks."""
    program = exported(row, "tpu", disabled_checks=[jax.export.DisabledSafetyCheck.platform()])
    values, gradients = quick_jit(program.call)(*row.inputs)
    assert_close(values, h.reference(row)(*row.inputs))
    assert_close(gradients, h.plain(row)(*row.inputs)[1], 1e-4)
