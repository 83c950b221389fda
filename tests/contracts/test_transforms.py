"""Every op under every transform, against its reference and finite differences of it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

from tests.contracts import harness as h
from tests.support import assert_close, quick_jit

STEP = 1e-6


@h.rows()
def test_jit(row):
    assert_close(h.plain(row)(*row.inputs)[0], h.reference(row)(*row.inputs))


@h.rows()
def test_vmap(row):
    calls = h.variants(row, 3)
    expected = h.stack([h.reference(row)(*inputs) for inputs in calls])
    inputs = [np.moveaxis(x, 0, -1) for x in h.stack(calls)]
    assert_close(quick_jit(jax.vmap(h.product(row), -1))(*inputs), expected)


@h.rows()
def test_grad(row):
    _, gradients = h.plain(row)(*row.inputs)
    total = h.objective(row, h.reference(row))
    for i, gradient in enumerate(gradients):
        move = h.direction(row, only=i)
        slope = (total(*h.moved(row, move, STEP)) - total(*h.moved(row, move, -STEP))) / (2 * STEP)
        terms = np.asarray(gradient, np.float64) * move[i]
        assert_close(terms.sum(), slope, atol=1e-5 * np.abs(terms).sum())


@h.rows()
def test_jvp(row):
    move = h.direction(row)
    tangents = quick_jit(lambda *x: jax.jvp(h.product(row), x, move)[1][: row.smooth])(*row.inputs)
    ahead, behind = (h.reference(row)(*h.moved(row, move, step)) for step in (STEP, -STEP))
    assert_close(tangents, [(ahead[i] - behind[i]) / (2 * STEP) for i in range(row.smooth)], 1e-4)


@h.rows()
def test_second_order(row):
    move, gradient = h.direction(row), h.gradient(row, h.product(row))

    def both_modes(*inputs):
        reverse = jax.grad(lambda inputs: h.dot(gradient(*inputs), move))(inputs)
        return jax.jvp(gradient, inputs, move)[1], reverse

    forward, reverse = quick_jit(both_modes)(*row.inputs)
    assert_close(forward, reverse, 1e-4)
    if not row.true_curvature:
        return
    ahead, here, behind = (
        h.objective(row, h.reference(row))(*h.moved(row, move, step)) for step in (1e-4, 0, -1e-4)
    )
    assert_close(h.dot(forward, move), (ahead - 2 * here + behind) / 1e-8, 1e-3)


@h.rows()
@pytest.mark.extended
def test_gradients_through_vmap_scan_and_checkpoint(row):
    calls, total = h.variants(row, 2), h.objective(row, h.product(row))

    def scanned(inputs):
        return jax.lax.map(jax.checkpoint(lambda inputs: total(*inputs)), inputs).sum()

    def three_ways(*inputs):
        inside = jax.vmap(h.gradient(row, h.product(row)))(*inputs)
        outside = jax.grad(lambda inputs: jax.vmap(total)(*inputs).sum())(inputs)
        return inside, outside, jax.grad(scanned)(inputs)

    expected = h.stack([h.plain(row)(*inputs)[1] for inputs in calls])
    for gradients in quick_jit(three_ways)(*h.stack(calls)):
        assert_close(gradients, expected, 1e-4)


@h.rows()
@pytest.mark.extended
def test_derivative_rules_outlast_a_gradient_of_scan(row):
    move, total = h.direction(row), h.objective(row, h.product(row))

    def scanned(inputs):
        return jax.lax.map(lambda x: total(*x), [x[None] for x in inputs]).sum()

    def both_ways(*inputs):
        functions = scanned, lambda inputs: total(*inputs)
        return [jax.jvp(jax.value_and_grad(f), (inputs,), (move,))[1] for f in functions]

    assert_close(*quick_jit(both_ways)(*row.inputs), 1e-4)


@h.rows(lambda row: row.any_batch)
@pytest.mark.extended
def test_gradient_exports_with_a_symbolic_batch(row):
    (batch,) = jax.export.symbolic_shape("batch")
    shapes = [
        (batch, *x.shape[1:]) if i < row.batched else x.shape for i, x in enumerate(row.inputs)
    ]
    gradient = jax.jit(jax.grad(lambda *inputs: jnp.sin(h.product(row)(*inputs)[0]).sum()))
    exported = jax.export.export(gradient)(*(jax.ShapeDtypeStruct(s, "float32") for s in shapes))
    assert_close(*quick_jit(lambda *x: (exported.call(*x), gradient(*x)))(*row.inputs))


@h.rows()
def test_strict_promotion(row):
    with jax.enable_x64(True), jax.numpy_dtype_promotion("strict"):
        outputs = jax.eval_shape(h.product(row), *row.inputs)
    assert outputs[0].dtype == "float32"


@h.rows()
@pytest.mark.extended
def test_with_jit_disabled(row):
    """Python numbers then reach the inner functions as they are."""
    function = jax.disable_jit()(h.product(row))
    assert_close(quick_jit(function)(*row.inputs), h.reference(row)(*row.inputs))


@h.rows()
@pytest.mark.extended
def test_checkify_finds_nothing_in_good_input(row):
    error, _ = quick_jit(checkify.checkify(h.gradient(row, h.product(row))))(*row.inputs)
    assert error.get() is None
