import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from numpy.testing import assert_array_equal

import fnops
from fnops import RunningStats
from tests.reference import normalization as reference
from tests.support import (
    assert_close,
    assert_close_normwise,
    assert_hard_case,
    mesh,
    normal,
    numerical_gradient,
    saved_bytes,
)


def some_stats(channels):
    return RunningStats(normal(channels, seed=5), 1 + normal(channels, seed=6) ** 2)


def check_against_the_reference(shape, stats, affine, *, training, traced=False, **options):
    """The results, and the gradient in `x`. Masked entries hold NaN."""
    x, cotangent = normal(*shape), normal(*shape, seed=3)
    options |= {"decay": 0.7, "eps": 0.1}
    if "where" in options:
        x = np.where(options["where"], x, np.float32(np.nan))

    def total(x, flag):
        y, new = fnops.batch_norm(
            x, stats, *affine, training=flag if traced else training, **options
        )
        return jnp.vdot(y, cotangent), (y, new)

    def truth(x):
        return reference.batch_norm(x, stats, *affine, training=training, **options)

    gradient, results = jax.jit(jax.grad(total, has_aux=True))(x, training)
    assert_close(results, truth(x), atol=1e-5)
    expected = numerical_gradient(lambda x: np.vdot(truth(x)[0], cotangent), x)
    assert_close(gradient, expected, atol=1e-4)


SCALE, BIAS = normal(3, seed=1), normal(3, seed=2)
# With channels on axis 1, the three keep eight entries, one and none.
WHERE = np.arange(8).reshape(2, 1, 4) < np.array([8, 1, 0])[:, None]


@pytest.mark.also_under("reference")
@pytest.mark.parametrize("training", [True, False])
def test_masked_channels_first(training):
    options = {"channel_axis": 1, "where": WHERE, "unbiased_running_variance": True}
    check_against_the_reference(
        (2, 3, 4), some_stats(3), (SCALE, BIAS), training=training, **options
    )


@pytest.mark.also_under("gpu", extended=True)
def test_without_statistics_it_returns_the_batchs_own():
    check_against_the_reference((2, 2, 4, 3), None, (None, BIAS), training=True)


@pytest.mark.parametrize(("training", "options"), [(True, {"where": WHERE}), (False, {})])
def test_training_may_be_traced(training, options):
    check_against_the_reference(
        (2, 3, 4),
        some_stats(3),
        (SCALE,),
        training=training,
        traced=True,
        channel_axis=-2,
        **options,
    )


@pytest.mark.also_under("gpu", "reference", extended=True)
def test_a_large_batch_far_from_the_origin():
    x = normal(16, 32, 32, 8) + np.float32(1e5)
    y, stats = fnops.batch_norm(x, None, training=True)
    expected_y, expected_stats = reference.batch_norm(x, None, training=True)
    assert_close_normwise(y, expected_y)
    assert_close(stats, expected_stats)


@pytest.mark.also_under("gpu", "reference", extended=True)
@pytest.mark.parametrize(
    ("x", "dtype", "expected"),
    [
        ([9999, 9999, 10001, 10001], "float32", [-0.999995, -0.999995, 0.999995, 0.999995]),
        ([99, 99, 101, 102], "bfloat16", [-0.962, -0.962, 0.577, 1.347]),
    ],
)
def test_data_with_an_offset(x, dtype, expected):
    y, _ = fnops.batch_norm(np.array(x, jnp.dtype(dtype))[:, None], None, training=True)
    assert_hard_case(np.ravel(y), expected)


@pytest.mark.parametrize("stats", [None, some_stats(3)])
def test_no_gradient_flows_through_the_new_statistics(stats):
    def total(x, stats):
        return sum(map(jnp.sum, fnops.batch_norm(x, stats, training=True)[1]))

    gradients = jax.jit(jax.grad(total, (0, 1)))(normal(4, 3), stats)
    assert not np.any(np.concatenate(jax.tree.leaves(gradients), axis=None))


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (normal(4, 3), {"training": False}),
        (normal(4, 3), {"training": np.array(False)}),
        (np.full((4, 3), np.nan), {"training": True, "where": False, "eps": 0.0}),
        (np.zeros((0, 3)), {"training": True}),
    ],
    ids=["inference", "traced inference", "wholly masked", "empty"],
)
def test_statistics_are_unchanged(x, options):
    def total(scale):
        y, stats = fnops.batch_norm(x, some_stats(3), scale, **options)
        return y.sum(), stats

    gradient, stats = jax.jit(jax.grad(total, has_aux=True))(SCALE)
    assert_array_equal(stats, some_stats(3))
    assert np.isfinite(gradient).all()


def test_traced_inference_keeps_a_nan_within_its_example():
    def first(x, training):
        return fnops.batch_norm(x, RunningStats.init(1), training=training, eps=0)[0][0, 0]

    gradient = jax.jit(jax.grad(first))(np.float32([[1], [np.nan], [3]]), False)
    assert_close(np.asarray(gradient)[::2], [[1], [0]])


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_scan_can_carry_the_statistics(dtype):
    def step(stats, x):
        return fnops.batch_norm(x, stats, training=True)[::-1]

    with jax.enable_x64(True):
        run = jax.jit(lambda: jax.lax.scan(step, RunningStats.init(3), jnp.ones((2, 4, 3), dtype)))
        stats, y = run()
        assert jax.eval_shape(lambda: RunningStats.init(3, dtype="float64")).mean.dtype == "float64"
    assert (y.dtype, stats.mean.dtype) == (dtype, "float32")
    assert_close(stats.variance, np.full(3, 0.99**2))


def test_explicitly_sharded_channels():
    x, stats = normal(6, 4), some_stats(4)
    norm = jax.jit(lambda x, flag: fnops.batch_norm(x, stats, training=flag, where=x > -1))
    for training in True, False:
        with jax.set_mesh(mesh(kind=jax.sharding.AxisType.Explicit)):
            results = norm(jax.device_put(x, jax.P(None, "data")), training)
        expected = reference.batch_norm(x, stats, training=training, where=x > -1)
        assert_close_normwise(results, expected)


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

    error, results = jax.jit(checkify.checkify(call))(normal(4, 3))
    assert any(np.isnan(leaf).all() for leaf in jax.tree.leaves(results))
    assert f"batch_norm: {message}" in error.get()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"stats": None, "training": False}, ValueError, r"RunningStats.init\(3\)"),
        ({"stats": None, "training": np.array(True)}, ValueError, "needs `training=True`"),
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
