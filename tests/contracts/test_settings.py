"""Every op under JAX's own settings, which must change no result."""

import re

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import NamedSharding

import fnops
import optim
from tests.contracts import harness as h
from tests.contracts.test_surface import SOURCES
from tests.meshes.test_layers import IMAGES, KERNEL, convolved
from tests.support import assert_close_normwise, mesh, normal, quick_jit, setting

pytestmark = pytest.mark.extended

# One row for each way in which a derivative's rule, a branch or a loop computes something again.
RECOMPUTING = r"fnops\.(max_pool|lp_pool gpu|layer_norm|linear_cross_entropy|vectorized_map)$"
# Rows whose own function, or `optax.apply_updates`, multiplies or adds their inputs as they are.
MIXES_BY_ITSELF = r"optim|fnops\.(vectorized_map|per_example|clipped|gradient_penalty|adversarial)"


def test_only_one_file_calls_jaxs_checkpoint():
    """On jax 0.10.2 a decorator reads `jax_remat3` on import, before any test here can set it."""
    pattern = r"(?<!`)jax\.(checkpoint|remat|ad_checkpoint)\b"
    assert [path.name for path in SOURCES if re.search(pattern, path.read_text())] == ["remat3.py"]


@h.rows(costly=True)
def test_remat3_keeps_as_much_for_the_same_gradients(row):
    """This only traces, which is where a call without a transpose is refused."""
    total = h.objective(row, h.product(row))

    def gradients_and_bytes():
        gradients, kept = jax.eval_shape(pulled_back, *row.inputs)
        return gradients, sum(x.size * x.dtype.itemsize for x in kept)

    def pulled_back(*inputs):
        value, pullback = jax.vjp(total, *inputs)
        return pullback(value), jax.tree.leaves(pullback)

    expected = gradients_and_bytes()
    with setting("jax_remat3", True):
        assert gradients_and_bytes() == expected


@h.rows(lambda row: re.match(RECOMPUTING, row.name))
def test_two_derivatives_inside_the_users_remat3(row):
    total, move = h.objective(row, h.product(row)), h.direction(row)

    def derivatives(wrap):
        gradient = jax.grad(wrap(lambda inputs: total(*inputs)))
        return quick_jit(lambda *inputs: jax.jvp(gradient, (inputs,), (move,)))(*row.inputs)

    expected = derivatives(lambda f: f)
    with setting("jax_remat3", True):
        assert_close_normwise(derivatives(jax.checkpoint), expected, 1e-4)


def test_clipping_a_model_with_remat3():
    def loss(weights, x):
        for w in weights:
            x = jax.checkpoint(lambda w, x: jnp.tanh(x @ w))(w, x)
        return x.sum()

    def results():
        inputs = list(normal(2, 30, 30) / 5), normal(5, 30, seed=1)
        clipped = quick_jit(fnops.clipped_grad(loss, 1.0, chunk_size=2))
        # The setting gives another jaxpr, so the estimate of memory below the table may differ.
        table, _ = fnops.per_example_plan(loss)(*inputs).split("\n\n")
        return table, clipped(*inputs)

    plan, expected = results()
    with setting("jax_remat3", True):
        new_plan, actual = results()
    assert new_plan == plan
    assert_close_normwise(actual, expected)


@pytest.mark.oldest
def test_a_convolution_per_example_inside_remat3_on_a_mesh():
    """The XLA of jax 0.10.2 partitions it wrongly, so the loop must find it there too."""

    @quick_jit
    def gradients(images):
        return fnops.vectorized_map(
            jax.checkpoint(lambda x: jax.grad(convolved)(KERNEL, x)), images
        )

    expected, rows = gradients(IMAGES), NamedSharding(mesh(), jax.P("data"))
    with setting("jax_remat3", True):
        assert_close_normwise(gradients(jax.device_put(IMAGES, rows)), expected, 1e-4)


@h.rows()
def test_derivatives_under_strict_promotion(row):
    """This only traces, which is where promotion is refused."""

    def derivatives(*inputs):
        gradient = jax.grad(lambda inputs: h.product(row)(*inputs)[0].sum().astype("float32"))
        return jax.jvp(gradient, (inputs,), (inputs,))

    inputs = [jax.ShapeDtypeStruct(x.shape, "bfloat16") for x in row.inputs]
    with jax.enable_x64(True), jax.numpy_dtype_promotion("strict"):
        results = jax.eval_shape(derivatives, *inputs)
    assert {x.dtype.name for x in jax.tree.leaves(results)} == {"bfloat16"}


def assert_traces_under_strict_promotion(function, *inputs):
    with jax.enable_x64(True):
        expected = jax.eval_shape(function, *inputs)
        with jax.numpy_dtype_promotion("strict"):
            assert jax.eval_shape(function, *inputs) == expected


@h.rows(lambda row: len(row.inputs) > 1 and not re.match(MIXES_BY_ITSELF, row.name))
def test_mixed_dtypes_under_strict_promotion(row):
    first, *rest = row.inputs
    assert_traces_under_strict_promotion(h.product(row), first.astype(jnp.bfloat16), *rest)


def test_loops_over_mixed_dtypes_under_strict_promotion():
    def loss(weights, x):
        for w in weights:
            x = jnp.tanh(x.astype(w.dtype) @ w)
        return x.sum()

    def results(weights, x):
        jacobian = fnops.jacobian(lambda x: loss(weights, x))
        return jacobian(x), fnops.clipped_grad(loss, 1.0)(weights, x)

    weights = [normal(30, 30).astype(dtype) for dtype in (jnp.bfloat16, "float32", "float64")]
    assert_traces_under_strict_promotion(results, weights, normal(4, 2, 30))


@pytest.mark.parametrize("name", ["lamb", "lars"])
def test_complex_weights_under_strict_promotion(name):
    optimizer, weights = getattr(optim, name)(0.1), jnp.array([3 + 4j, 1j])
    expected = optimizer.update(weights, optimizer.init(weights), weights)[0]
    with jax.numpy_dtype_promotion("strict"):
        assert (optimizer.update(weights, optimizer.init(weights), weights)[0] == expected).all()
