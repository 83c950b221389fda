import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import checkify
from numpy.testing import assert_array_equal

import fnops
from fnops import RunningStats
from tests.reference import normalization as reference
from tests.support import (
    assert_close,
    assert_hard_case,
    mesh,
    normal,
    numerical_gradient,
    saved_bytes,
    seeds,
    value_and_pullback,
)


def some_stats(channels):
    return RunningStats(normal(channels, seed=5), 1 + normal(channels, seed=6) ** 2)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.data(), seeds)
def test_against_the_reference(shape, data, seed):
    def maybe(value):
        return value if data.draw(st.booleans()) else None

    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x, channels, training = normal(*shape, seed=seed), shape[axis], data.draw(st.booleans())
    stats = maybe(some_stats(channels)) if training else some_stats(channels)
    arguments = stats, maybe(normal(channels, seed=1)), maybe(normal(channels, seed=2))
    options = {"decay": 0.7, "eps": 0.1, "channel_axis": axis}
    options["unbiased_running_variance"] = data.draw(st.booleans())
    options["where"] = maybe(normal(*shape, seed=seed + 1) > -0.5)
    if options["where"] is not None:
        x = np.where(options["where"], x, np.float32(np.nan))
    flag = jnp.array(training) if stats is not None and data.draw(st.booleans()) else training

    def ours(x):
        return fnops.batch_norm(x, *arguments, training=flag, **options)

    def truth(x):
        return reference.batch_norm(x, *arguments, training=training, **options)

    assert_close(ours(x), truth(x), atol=1e-5)
    cotangent = normal(*shape, seed=3)
    expected = numerical_gradient(lambda x: np.vdot(truth(x)[0], cotangent), x)
    assert_close(value_and_pullback(lambda x: ours(x)[0], x, cotangent)[1], expected, atol=1e-4)


def test_a_large_batch_far_from_the_origin():
    x = normal(16, 32, 32, 8) + np.float32(1e5)
    expected = reference.batch_norm(x, None, training=True)
    assert_close(fnops.batch_norm(x, None, training=True), expected)


@pytest.mark.parametrize(
    ("x", "dtype", "expected"),
    [
        ([9999, 9999, 10001, 10001], "float32", [-0.999995, -0.999995, 0.999995, 0.999995]),
        ([99, 99, 101, 102], "bfloat16", [-0.962, -0.962, 0.577, 1.347]),
    ],
)
def test_data_with_an_offset(x, dtype, expected):
    y, _ = fnops.batch_norm(jnp.array(x, dtype)[:, None], None, training=True)
    assert_hard_case(y[:, 0], expected)


@pytest.mark.parametrize("stats", [None, some_stats(3)])
def test_no_gradient_flows_through_the_new_statistics(stats):
    def total(x, stats):
        return sum(map(jnp.sum, fnops.batch_norm(x, stats, training=True)[1]))

    gradients = jax.grad(total, (0, 1))(normal(4, 3), stats)
    assert not any(leaf.any() for leaf in jax.tree.leaves(gradients))


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (normal(4, 3), {"training": False}),
        (normal(4, 3), {"training": jnp.array(False)}),
        (np.full((4, 3), np.nan), {"training": True, "where": False, "eps": 0.0}),
        (np.zeros((0, 3)), {"training": True}),
    ],
    ids=["inference", "traced inference", "wholly masked", "empty"],
)
def test_statistics_are_unchanged(x, options):
    def total(scale):
        y, stats = fnops.batch_norm(x, some_stats(3), scale, **options)
        return y.sum(), stats

    gradient, stats = jax.grad(total, has_aux=True)(jnp.ones(3))
    assert_array_equal(stats, some_stats(3))
    assert jnp.isfinite(gradient).all()


def test_traced_inference_keeps_a_nan_within_its_example():
    x = jnp.array([[1.0], [jnp.nan], [3.0]])

    def first(x):
        return fnops.batch_norm(x, RunningStats.init(1), training=jnp.array(False), eps=0)[0][0, 0]

    assert_close(jax.value_and_grad(first)(x)[1][::2], [[1], [0]])


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_scan_can_carry_the_statistics(dtype):
    def step(stats, x):
        return fnops.batch_norm(x, stats, training=True)[::-1]

    with jax.enable_x64(True):
        stats, y = jax.lax.scan(step, RunningStats.init(3), jnp.ones((2, 4, 3), dtype))
        assert RunningStats.init(3, dtype="float64").mean.dtype == "float64"
    assert (y.dtype, stats.mean.dtype) == (dtype, "float32")
    assert_close(stats.variance, np.full(3, 0.99**2))


@pytest.mark.parametrize("training", [True, False])
def test_explicitly_sharded_channels(training):
    def call(x):
        return fnops.batch_norm(x, some_stats(4), training=jnp.array(training), where=x > -1)

    expected = call(normal(6, 4))
    with jax.set_mesh(mesh(kind=jax.sharding.AxisType.Explicit)):
        assert_close(call(jax.device_put(normal(6, 4), jax.P(None, "data"))), expected)


def test_valid_input_passes_a_hunt_for_nan():
    with jax.disable_jit(), jax.debug_nans(True):
        y, _ = fnops.batch_norm([[1.0], [3.0]], RunningStats.init(1), training=True, eps=0.0)
    assert_close(y, [[-1], [1]])


def test_the_backward_pass_keeps_no_second_copy_of_the_input():
    x, scale = normal(64, 8, 8, 4), normal(4)
    kept = saved_bytes(lambda x, s: fnops.batch_norm(x, None, s, s, training=True)[0], x, scale)
    assert kept < 1.1 * x.nbytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": -1e-5}, "`eps` must not be negative"),
        ({"decay": 1.5}, "`decay` must be from 0 to 1"),
        ({"stats": (np.zeros(3), np.full(3, -1e-9)), "training": False}, "`stats.variance` is neg"),
    ],
)
def test_wrong_values_give_nan_and_a_message(options, message):
    def call(x):
        return fnops.batch_norm(x, **{"stats": some_stats(3), "training": True, **options})

    error, results = checkify.checkify(call)(normal(4, 3))
    assert any(jnp.isnan(leaf).all() for leaf in jax.tree.leaves(results))
    assert f"batch_norm: {message}" in error.get()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"stats": None, "training": False}, ValueError, r"RunningStats.init\(3\)"),
        ({"stats": None, "training": jnp.array(True)}, ValueError, "needs `training=True`"),
        ({"stats": np.ones(3)}, TypeError, "`stats` must be a RunningStats"),
        ({"stats": some_stats(4)}, ValueError, r"`stats.mean` has shape \(4,\).* needs \(3,\)"),
        ({"scale": np.ones(1)}, ValueError, r"`scale` has shape \(1,\).* needs \(3,\)"),
        ({"training": 0.5}, TypeError, "`training` must be boolean"),
        ({"eps": [1.0, 2.0]}, ValueError, "`eps` must be a scalar"),
        ({"channel_axis": None}, TypeError, "`channel_axis` must be an int"),
    ],
)
def test_mistakes(arguments, error, message):
    with pytest.raises(error, match=f"^batch_norm: .*{message}"):
        fnops.batch_norm(normal(4, 3), **{"stats": some_stats(3), "training": True, **arguments})
