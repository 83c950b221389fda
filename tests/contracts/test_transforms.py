"""Every op under every transform, against its reference and finite differences of it.

A derivative is a sum over the outputs or the inputs, whose terms cancel. So derivatives are
compared normwise here, and each op's own tests check its tiny gradients.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

from tests.contracts import harness as h
from tests.support import assert_close, assert_close_normwise, quick_jit

STEP = 1e-6


@h.rows(always=True)
@pytest.mark.gpu
def test_jit(row):
    h.assert_outputs(row, h.first_order(row)[0], h.reference(row)(*row.inputs))


@h.rows(always=True)
@pytest.mark.gpu
def test_grad(row):
    total = h.objective(row, h.reference(row))
    for i, gradient in enumerate(h.first_order(row)[1]):
        move = h.direction(row, only=i)
        slope = (total(*h.moved(row, move, STEP)) - total(*h.moved(row, move, -STEP))) / (2 * STEP)
        terms = np.asarray(gradient, np.float64) * move[i]
        assert_close(terms.sum(), slope, atol=1e-5 * np.abs(terms).sum())


@h.rows()
def test_jvp(row):
    ahead, behind = (h.reference(row)(*h.moved(row, h.direction(row), s)) for s in (STEP, -STEP))
    expected = [(ahead[i] - behind[i]) / (2 * STEP) for i in range(row.smooth)]
    assert_close_normwise(h.derivatives(row).tangents, expected, 1e-4)


@h.rows(lambda row: row.true_curvature)
def test_forward_over_reverse(row):
    move, total = h.direction(row), h.objective(row, h.reference(row))
    ahead, here, behind = (total(*h.moved(row, move, step)) for step in (1e-4, 0, -1e-4))
    curvature = sum(np.vdot(*pair) for pair in zip(h.derivatives(row).curvature, move, strict=True))
    assert_close(curvature, (ahead - 2 * here + behind) / 1e-8, 1e-3)


@h.rows()
def test_vmap(row):
    calls = h.variants(row, 3)
    expected = h.stack([h.reference(row)(*inputs) for inputs in calls])
    inputs = [np.moveaxis(x, 0, -1) for x in h.stack(calls)]
    h.assert_outputs(row, quick_jit(jax.vmap(h.product(row), -1))(*inputs), expected)


@h.rows(costly=True)
@pytest.mark.extended
@pytest.mark.oldest
def test_reverse_over_reverse_through_scan(row):
    """On jax 0.10.2, the first gradient would drop a plain `custom_jvp` rule from the loop."""
    move, total = h.direction(row), h.objective(row, h.product(row))

    def scanned(inputs):
        return jax.lax.map(lambda x: total(*x), [x[None] for x in inputs]).sum()

    curvature = quick_jit(jax.grad(lambda inputs: h.dot(jax.grad(scanned)(inputs), move)))
    assert_close_normwise(curvature(row.inputs), h.derivatives(row).curvature, 1e-4)


@h.rows(costly=True)
@pytest.mark.extended
def test_gradients_through_vmap_and_checkpoint(row):
    calls, total = h.variants(row, 2), h.objective(row, h.product(row))

    def two_ways(*inputs):
        inside = jax.vmap(h.gradient(row, h.product(row)))(*inputs)
        rematerialized = jax.checkpoint(lambda inputs: jax.vmap(total)(*inputs).sum())
        return inside, jax.grad(rematerialized)(inputs)

    expected = h.stack([h.plain(row)(*inputs)[1] for inputs in calls])
    for gradients in quick_jit(two_ways)(*h.stack(calls)):
        assert_close_normwise(gradients, expected, 1e-4)


def exported_gradient(row):
    (batch,) = jax.export.symbolic_shape("batch")
    shapes = [
        (batch, *x.shape[1:]) if i < row.batched else x.shape for i, x in enumerate(row.inputs)
    ]
    gradient = jax.jit(jax.grad(lambda *inputs: jnp.sin(h.product(row)(*inputs)[0]).sum()))
    return gradient, [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]


@h.rows(lambda row: row.any_batch)
@pytest.mark.extended
def test_gradient_traces_with_a_symbolic_batch(row):
    gradient, shapes = exported_gradient(row)
    assert gradient.eval_shape(*shapes).shape == shapes[0].shape


@h.rows(lambda row: row.any_batch, costly=True)
@pytest.mark.extended
def test_gradient_exports_with_a_symbolic_batch(row):
    gradient, shapes = exported_gradient(row)
    exported = jax.export.export(gradient)(*shapes)
    assert_close_normwise(*quick_jit(lambda *x: (exported.call(*x), gradient(*x)))(*row.inputs))


@h.rows()
@pytest.mark.extended
def test_strict_promotion(row):
    with jax.enable_x64(True), jax.numpy_dtype_promotion("strict"):
        outputs = jax.eval_shape(h.product(row), *row.inputs)
    assert outputs[0].dtype == "float32"


@h.rows(costly=True)
@pytest.mark.extended
def test_with_jit_disabled(row):
    """Python numbers then reach the inner functions as they are."""
    function = jax.disable_jit()(h.product(row))
    h.assert_outputs(row, quick_jit(function)(*row.inputs), h.reference(row)(*row.inputs))


@h.rows(costly=True)
@pytest.mark.extended
def test_checkify_finds_nothing_in_good_input(row):
    error, _ = quick_jit(checkify.checkify(h.gradient(row, h.product(row))))(*row.inputs)
    assert error.get() is None
