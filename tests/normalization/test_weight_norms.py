"""Weight normalization, spectral normalization, and folding batch norm into weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

import fnops
from tests.reference import normalization as reference
from tests.support import (
    assert_close,
    assert_close_normwise,
    mesh,
    normal,
    numerical_gradient,
    value_and_pullback,
)

SIZES = np.float32([1e-30, 1, 1e30])


@pytest.mark.parametrize(("shape", "axis"), [((2, 3, 4), -1), ((3, 2), 0), ((3,), 0)])
def test_weight_norm(shape, axis):
    for seed, size in enumerate(SIZES, 1):
        direction, gain = normal(*shape, seed=seed) * size, normal(shape[axis])
        expected = reference.weight_norm(direction, gain, channel_axis=axis)
        assert_close(fnops.weight_norm(direction, gain, channel_axis=axis), expected)


def test_a_zero_direction_stays_zero():
    results = value_and_pullback(
        lambda w: fnops.weight_norm(w, [2.0]), np.zeros((3, 1), "f4"), np.ones((3, 1))
    )
    assert not np.any(results)


def test_weight_norm_init_standardizes_each_channel():
    channels, scale = 3, 2.5
    x, where = 5 + 3 * normal(6, 5, channels), (np.arange(6) < 4)[:, None, None]
    x[4:] = np.nan
    gain, bias = fnops.weight_norm_init(x, scale=scale, where=where)
    assert_close((gain, bias), reference.weight_norm_init(x, scale=scale, where=where))
    y = x[:4] * np.asarray(gain) + np.asarray(bias)
    assert_close(y.mean((0, 1)), np.zeros(channels), atol=1e-5)
    assert_close(y.std((0, 1)), np.full(channels, scale))
    assert_close(fnops.weight_norm_init(x[:4].T, scale=scale, channel_axis=0), (gain, bias))


@pytest.mark.parametrize(
    ("shape", "features", "steps"), [((4, 3), 3, 1), ((3, 2, 2), 4, 3), ((3,), 3, 0)]
)
def test_spectral_norm(shape, features, steps):
    for seed, size in enumerate(SIZES, 1):
        weight, u = normal(*shape, seed=seed) * size, normal(features)
        expected = reference.spectral_norm(weight, u, steps=steps)
        assert_close(fnops.spectral_norm(weight, u, steps=steps), expected, 1e-4)


def test_carrying_u_converges_to_the_largest_singular_value():
    weight, u = normal(3, 3, 4, 6), normal(6)
    for _ in range(200):
        normalized, u = fnops.spectral_norm(weight, u)
    assert_close(np.linalg.norm(np.asarray(normalized).reshape(-1, 6), 2), 1, 1e-4)


def test_no_gradient_flows_through_the_iteration():
    weight, u, cotangent = normal(4, 3), normal(3, seed=1), normal(4, 3, seed=2)
    left, right = reference.power_iteration(weight, u, 1)
    expected = numerical_gradient(lambda w: np.vdot(w / (left @ w @ right), cotangent), weight)

    def total(weight, u):
        normalized, u = fnops.spectral_norm(weight, u)
        return jnp.vdot(normalized, cotangent) + u.sum()

    assert_close(jax.jit(jax.grad(total, (0, 1)))(weight, u), (expected, np.zeros(3)))


@pytest.mark.parametrize("spec", [jax.P(None, "data"), jax.P(None, None, "data")])
def test_an_explicitly_sharded_kernel(spec):
    weight, u = normal(3, 8, 4), normal(4)
    with jax.set_mesh(mesh(kind=jax.sharding.AxisType.Explicit)):
        results = fnops.spectral_norm(jax.device_put(weight, spec), u, steps=2)
    assert_close(results, reference.spectral_norm(weight, u, steps=2))


def test_a_zero_weight_keeps_u():
    weight, u = np.zeros((4, 3), "f4"), normal(3)
    assert_close(fnops.spectral_norm(weight, u), (weight, u), 0)


def test_folding_matches_inference():
    x, (mean, std, scale, bias) = normal(3, 5), normal(4, 5, seed=1)
    stats = fnops.RunningStats(mean, std**2)
    multiplier, shift = fnops.fold_batch_norm(stats, scale, bias)
    assert_close((multiplier, shift), reference.fold_batch_norm(stats, scale, bias))
    y, _ = fnops.batch_norm(x, stats, scale, bias, training=False)
    assert_close_normwise(x * np.asarray(multiplier) + np.asarray(shift), y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: fnops.spectral_norm(x, np.zeros(3)), "`u` is 0"),
        (lambda x: fnops.weight_norm_init(x, scale=-1.0), "`scale` must not be negative"),
        (lambda x: fnops.fold_batch_norm((x, -(x**2))), "`stats.variance` is negative"),
    ],
)
def test_wrong_values_give_nan_and_a_message(call, message):
    error, results = jax.jit(checkify.checkify(call))(normal(2, 3))
    assert np.isnan(results[0]).all()
    assert message in error.get()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: fnops.weight_norm(w, np.ones(4)), r"^weight_norm: `gain` .* needs \(6,\)"),
        (lambda w: fnops.spectral_norm(w, np.ones(4)), r"^spectral_norm: .* pass shape \(6,\)"),
        (lambda w: fnops.spectral_norm(w, w[0], steps=-1), "^spectral_norm: `steps` is -1"),
        (lambda w: fnops.fold_batch_norm((w[0], w[0]), w), "^fold_batch_norm: `scale` has shape"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((4, 6)))
