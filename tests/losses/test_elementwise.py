"""The elementwise losses at every magnitude, against their formulas and those of their slopes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from jax.experimental import checkify
from scipy.special import expit

import fnops
from tests.reference import losses as reference
from tests.support import (
    FLOATS,
    assert_close,
    assert_hard_case,
    assert_precise,
    finite_to_second_order,
    float64,
    normal,
    of_any_size,
    seeds,
    value_and_pullback,
)


def focal_slope(x, y):
    z, balance = np.where(y, x, -x), np.where(y, 0.25, -0.75)  # For hard labels, and gamma 1/2.
    return -balance * expit(-z) ** 0.5 * (0.5 * expit(z) * np.logaddexp(0, -z) + expit(-z))


def contrastive_slope(d, same):
    return same * np.maximum(d, 0) - (1 - same) * np.maximum(1 - d, 0)


# name: (options, the second argument from any numbers, the slope in the first)
LOSSES = {
    "sigmoid_cross_entropy": (
        {"pos_weight": 3.0},
        lambda t: t > 0,
        lambda x, y: np.where(y, -3 * expit(-x), expit(x)),
    ),
    "sigmoid_focal_loss": ({"gamma": 0.5}, lambda t: t > 0, focal_slope),
    "hinge_loss": ({}, lambda t: np.where(t > 0, 1, -1), lambda x, y: -y * (x * y < 1)),
    "squared_error": ({}, lambda t: t, lambda x, y: 2 * (x - y)),
    "absolute_error": ({}, lambda t: t, lambda x, y: np.sign(x - y)),
    "log_cosh_loss": ({}, lambda t: t, lambda x, y: np.tanh(x - y)),
    "huber_loss": ({"delta": 2.0}, lambda t: t, lambda x, y: np.clip(x - y, -2, 2)),
    "poisson_loss": ({}, abs, lambda x, y: np.exp(x) - y),
    "contrastive_loss": ({}, lambda t: t > 0, contrastive_slope),
}


@functools.cache
def values_and_slopes(name):
    loss = functools.partial(getattr(fnops, name), **LOSSES[name][0])
    return jax.jit(jax.vmap(jax.value_and_grad(lambda x, y, keep: loss(x, y, where=keep))))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", LOSSES)
@given(seed=seeds)
def test_any_magnitude(name, dtype, seed):
    (options, second, slope), keep = LOSSES[name], normal(64, seed=seed) > -1
    x, t = (of_any_size(64, seed=seed + i, dtype=dtype, per_entry=True) for i in (0, 1))
    x[:16] = 25 * normal(16, seed=seed)
    x = np.minimum(x, np.array(80, x.dtype)) if name == "poisson_loss" else x
    y, junk = second(t), np.resize([np.nan, np.inf, -np.inf], 64).astype(x.dtype)
    with jax.enable_x64(dtype == "float64"):
        values, slopes = values_and_slopes(name)(np.where(keep, x, junk), y, keep)
    x, y = float64((x, y))
    # Poisson's two terms may cancel.
    scales = (np.exp(x) + abs(x * y), np.exp(x) + y) if name == "poisson_loss" else (None, None)
    assert_precise(values, getattr(reference, name)(x, y, where=keep, **options), scales[0])
    if name == "sigmoid_focal_loss":  # Its probability may underflow before the loss does.
        scales = None, abs(slope(x, y)) + 1e-33
    assert_precise(slopes, keep * slope(x, y), scales[1])


def test_hard_cases():
    assert fnops.sigmoid_cross_entropy([np.inf, -np.inf], [1, 0]).tolist() == [0, 0]
    assert_hard_case(fnops.log_cosh_loss(1e-4, 0), 5e-9)
    assert_hard_case(jax.hessian(fnops.sigmoid_cross_entropy)(30.0, 1), np.exp(-30))
    assert_hard_case(jax.hessian(fnops.log_cosh_loss)(20.0, 0), np.cosh(20.0) ** -2)


@pytest.mark.parametrize(
    ("name", "x", "y", "values", "slopes"),
    [
        (
            "sigmoid_cross_entropy",
            [1, -1, 1, -1],
            [1, 0, 0, 1],
            [0, 0, np.inf, np.inf],
            [0, 0, 1, -1],
        ),
        (
            "sigmoid_focal_loss",
            [1, -1, 1, -1],
            [1, 0, 0, 1],
            [0, 0, np.inf, np.inf],
            [0, 0, 0.75, -0.25],
        ),
        ("hinge_loss", [1, -1], [1, 1], [0, np.inf], [0, -1]),
        ("huber_loss", [1, -1], [0, 0], [np.inf, np.inf], [1, -1]),
        ("log_cosh_loss", [1, -1], [0, 0], [np.inf, np.inf], [1, -1]),
        ("absolute_error", [1, -1], [0, 0], [np.inf, np.inf], [1, -1]),
        ("poisson_loss", [-1, -1, 1], [0, 2, 2], [0, np.inf, np.inf], [0, -2, np.inf]),
        ("contrastive_loss", [1], [0], [0], [0]),
    ],
)
def test_infinite_predictions(name, x, y, values, slopes):
    x, y, loss = np.inf * np.float32(x), np.float32(y), getattr(fnops, name)
    assert_close(jax.vmap(jax.value_and_grad(loss))(x, y), (np.array(values), np.array(slopes)))
    assert_close(jax.vmap(jax.jacfwd(loss))(x, y), slopes)


@pytest.mark.parametrize("name", LOSSES)
def test_second_derivatives_are_finite(name):
    (options, second, _), x = (
        LOSSES[name],
        np.float32([0, 1e-30, 1, -1, 50, -50, 80, -80, -200, -1e15]),
    )
    for sign in 1, -1, 0:
        y = second(np.full(len(x), sign, np.float32))
        assert finite_to_second_order(lambda x, y=y: getattr(fnops, name)(x, y, **options), x)


@pytest.mark.parametrize(
    ("name", "bad", "options"),
    [
        ("sigmoid_cross_entropy", -1, {}),
        ("sigmoid_cross_entropy", 2, {}),
        ("sigmoid_focal_loss", -1, {}),
        ("hinge_loss", 0, {}),
        ("poisson_loss", -1, {}),
        ("contrastive_loss", -1, {}),
        ("sigmoid_cross_entropy", 1, {"pos_weight": [1, -1]}),
    ],
)
def test_a_bad_value_gives_nan_in_its_own_value_and_gradient(name, bad, options):
    def loss(x):
        return getattr(fnops, name)(x, [1, bad], **options)

    x = jnp.full(2, 5.0)
    for result in value_and_pullback(loss, x, [1, 1]):
        assert np.isnan(result).tolist() == [False, True]
    assert np.isnan(jax.jvp(loss, (x,), (x,))[1]).tolist() == [False, True]
    assert name in checkify.checkify(loss)(x)[0].get()


def test_a_smoothing_that_decayed_to_just_below_zero():
    assert_close(fnops.sigmoid_cross_entropy(0.0, 1, label_smoothing=-4e-9), np.log(2))
    assert_close(
        fnops.softmax_cross_entropy([0, 0], 1, label_smoothing=-4e-9, z_loss=-1e-12), np.log(2)
    )
    assert fnops.l1_penalty([1.0], -4e-9) == 0


def test_python_targets_follow_the_predictions():
    with jax.enable_x64(True):
        assert fnops.squared_error(np.float32([1]), 0.5).dtype == "float32"
        assert fnops.squared_error(np.float32([1]), np.int64([1])).dtype == "float32"
        assert fnops.squared_error(np.float32([1]), np.float64([1])).dtype == "float64"
