"""The elementwise losses at every magnitude, against their formulas and derivatives.

A new elementwise loss joins `LOSSES`. If they apply, it joins `INFINITE` and `BAD_VALUES` as well.
"""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from jax.experimental import checkify
from numpy import inf, nan
from scipy.special import expit

import fnops
from tests.reference import losses as reference
from tests.support import (
    assert_close,
    assert_hard_case,
    assert_precise,
    float64,
    normal,
    of_any_size,
    seeds,
)


def focal_derivative(x, y):
    z, balance = np.where(y, x, -x), np.where(y, 0.25, -0.75)  # For hard labels, and gamma 1/2.
    return -balance * expit(-z) ** 0.5 * (0.5 * expit(z) * np.logaddexp(0, -z) + expit(-z))


def contrastive_derivative(d, same):
    return same * np.maximum(d, 0) - (1 - same) * np.maximum(1 - d, 0)


# Each loss has its options, a function that makes valid targets of any numbers, and its derivative
# in the prediction.
LOSSES = {
    "sigmoid_cross_entropy": (
        {"pos_weight": 3.0},
        lambda t: t > 0,
        lambda x, y: np.where(y, -3 * expit(-x), expit(x)),
    ),
    "sigmoid_focal_loss": ({"gamma": 0.5}, lambda t: t > 0, focal_derivative),
    "hinge_loss": ({}, lambda t: np.where(t > 0, 1, -1), lambda x, y: -y * (x * y < 1)),
    "squared_error": ({}, lambda t: t, lambda x, y: 2 * (x - y)),
    "absolute_error": ({}, lambda t: t, lambda x, y: np.sign(x - y)),
    "log_cosh_loss": ({}, lambda t: t, lambda x, y: np.tanh(x - y)),
    "huber_loss": ({"delta": 2.0}, lambda t: t, lambda x, y: np.clip(x - y, -2, 2)),
    "smooth_l1_loss": ({"beta": 1e-9}, lambda t: t, lambda x, y: np.clip((x - y) * 1e9, -1, 1)),
    "poisson_loss": ({}, abs, lambda x, y: np.exp(x) - y),
    "contrastive_loss": ({}, lambda t: t > 0, contrastive_derivative),
}


SIZE = 64


@functools.cache
def program(name, order):
    """The value and the derivatives of each of `SIZE` losses. `order` 2 includes both modes."""

    def derivatives(x, y, keep):
        def loss(x):
            return getattr(fnops, name)(x, y, where=keep, **LOSSES[name][0])

        if order == 1:
            return jax.value_and_grad(loss)(x)
        first, (forward, second) = jax.jvp(jax.value_and_grad(loss), (x,), (np.float32(1),))
        return *first, forward, second, jax.grad(jax.grad(loss))(x)

    return jax.jit(jax.vmap(derivatives))


def derivatives(name, x, y):
    """The value, the derivative by reverse and forward mode, and the second by both modes."""
    padded = (np.resize(np.float32(z), SIZE) for z in (x, y))
    return [z[: len(x)] for z in jax.device_get(program(name, 2)(*padded, np.ones(SIZE, bool)))]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, "float32") for name in LOSSES),
        # All losses widen their inputs by the same code, and none has constants for one dtype.
        ("squared_error", "float16"),
        ("sigmoid_cross_entropy", "bfloat16"),
        ("log_cosh_loss", "float64"),
    ],
)
@given(seed=seeds)
def test_any_magnitude(name, dtype, seed):
    (options, targets, derivative), keep = LOSSES[name], normal(SIZE, seed=seed) > -1
    x, t = (of_any_size(SIZE, seed=seed + i, dtype=dtype, per_entry=True) for i in (0, 1))
    x[:16] = 25 * normal(16, seed=seed)
    x = np.minimum(x, np.array(80, x.dtype)) if name == "poisson_loss" else x
    y, junk = targets(t).astype(x.dtype), np.resize([nan, inf, -inf], SIZE).astype(x.dtype)
    with jax.enable_x64(dtype == "float64"):
        run = program(name, 2 if dtype == "float32" else 1)
        values, gradients, *_ = run(np.where(keep, x, junk), y, keep)
    x, y = float64((x, y))
    # Poisson's two terms may cancel.
    scales = (np.exp(x) + abs(x * y), np.exp(x) + y) if name == "poisson_loss" else (None, None)
    assert_precise(values, getattr(reference, name)(x, y, where=keep, **options), scales[0])
    if name == "sigmoid_focal_loss":  # Its probability may underflow before the loss does.
        scales = None, abs(derivative(x, y)) + 1e-33
    assert_precise(gradients, keep * derivative(x, y), scales[1])


def test_hard_cases():
    assert fnops.sigmoid_cross_entropy(np.array([inf, -inf]), np.array([1, 0])).tolist() == [0, 0]
    assert_hard_case(derivatives("log_cosh_loss", [1e-4], [0])[0], [5e-9])
    assert_hard_case(derivatives("log_cosh_loss", [20], [0])[3], [np.cosh(20.0) ** -2])
    assert_hard_case(derivatives("sigmoid_cross_entropy", [30], [1])[3], [3 * np.exp(-30)])


def test_smooth_l1_with_a_beta_at_or_near_zero():
    run = jax.jit(jax.vmap(jax.value_and_grad(lambda x, b: fnops.smooth_l1_loss(x, 0, beta=b))))
    results = run(np.float32([0, -2, 3, 1e-30]), np.float32([0, 0, -4e-9, 4e-30]))
    assert_close(results, (np.array([0, 2, 3, 1.25e-31]), np.array([0, -1, 1, 0.25])))


# The signs of infinite predictions, the targets, the losses and their derivatives.
INFINITE = {
    "sigmoid_cross_entropy": ([1, -1, 1, -1], [1, 0, 0, 1], [0, 0, inf, inf], [0, 0, 1, -3]),
    "sigmoid_focal_loss": ([1, -1, 1, -1], [1, 0, 0, 1], [0, 0, inf, inf], [0, 0, 0.75, -0.25]),
    "hinge_loss": ([1, -1], [1, 1], [0, inf], [0, -1]),
    "huber_loss": ([1, -1], [0, 0], [inf, inf], [2, -2]),
    "smooth_l1_loss": ([1, -1], [0, 0], [inf, inf], [1, -1]),
    "log_cosh_loss": ([1, -1], [0, 0], [inf, inf], [1, -1]),
    "absolute_error": ([1, -1], [0, 0], [inf, inf], [1, -1]),
    "poisson_loss": ([-1, -1, 1], [0, 2, 2], [0, inf, inf], [0, -2, inf]),
    "contrastive_loss": ([1], [0], [0], [0]),
}


@pytest.mark.parametrize("name", INFINITE)
def test_infinite_predictions(name):
    signs, y, values, gradients = map(np.float32, INFINITE[name])
    assert_close(derivatives(name, inf * signs, y)[:3], [values, gradients, gradients])


@pytest.mark.parametrize("name", LOSSES)
def test_second_derivatives_are_finite(name):
    x = np.tile([0, 1e-30, 1, -1, 50, -50, 80, -80, -200, -1e15], 3)
    assert np.isfinite(derivatives(name, x, LOSSES[name][1](np.repeat([1, -1, 0], 10)))).all()


# Valid options, and changes to them or to the targets `y`. A wrong entry must spoil only its own
# loss, the second of two. A wrong scalar spoils both.
BAD_VALUES = {
    "sigmoid_cross_entropy": (
        {"pos_weight": [1, 1], "label_smoothing": 0},
        [
            {"y": [1, -1]},
            {"y": [1, 2]},
            {"pos_weight": [1, -1]},
            {"y": [0, 0], "pos_weight": [0, -1]},
            {"y": [0, 0], "pos_weight": [0, nan]},
            {"label_smoothing": 2},
        ],
    ),
    "sigmoid_focal_loss": ({"alpha": 1, "gamma": 2}, [{"y": [1, -1]}, {"alpha": 2}, {"gamma": -1}]),
    "hinge_loss": ({}, [{"y": [1, 0]}]),
    "huber_loss": ({"delta": 1}, [{"delta": -1}]),
    "smooth_l1_loss": ({"beta": 1}, [{"beta": -1}, {"beta": nan}]),
    "poisson_loss": ({}, [{"y": [1, -1]}]),
    # No pair is negative, so the formula alone would hide that margin.
    "contrastive_loss": ({"negative_margin": 1}, [{"y": [1, -1]}, {"negative_margin": nan}]),
}


@pytest.mark.parametrize("name", BAD_VALUES)
def test_a_bad_value_gives_nan_and_a_message(name):
    @jax.jit
    @checkify.checkify
    def checked(x, y, **options):
        values, jvp = jax.linearize(lambda x: getattr(fnops, name)(x, y, **options), x)
        return values, jvp(x), *jax.linear_transpose(jvp, x)(x)

    options, changes = BAD_VALUES[name]
    for change in changes:
        arguments = {"x": [5, 5], "y": [1, 1], **options, **change}
        error, results = checked(**{key: np.float32(value) for key, value in arguments.items()})
        argument, value = list(change.items())[-1]
        assert np.isnan(results).tolist() == [[np.ndim(value) == 0, True]] * 3
        assert error.get().startswith(name)
        assert argument == "y" or f"`{argument}`" in error.get()


def test_weights_of_examples_may_be_negative():
    x = normal(3)
    error, values = jax.jit(checkify.checkify(fnops.squared_error))(x, 0, weights=-2.0)
    assert error.get() is None
    assert_close(values, -2 * x**2)


def test_a_smoothing_that_decayed_to_just_below_zero():
    assert_close(fnops.sigmoid_cross_entropy(0.0, 1, label_smoothing=-4e-9), np.log(2))
    options = {"label_smoothing": -4e-9, "z_loss": -1e-12}
    assert_close(fnops.softmax_cross_entropy([0, 0], 1, **options), np.log(2))
    assert fnops.l1_penalty([1.0], -4e-9).item() == 0


@pytest.mark.parametrize(
    ("targets", "dtype"), [(0.5, "float32"), (np.int64([1]), "float32"), (np.ones(1), "float64")]
)
def test_only_float_arrays_decide_the_dtype(targets, dtype):
    with jax.enable_x64(True):
        assert jax.eval_shape(fnops.squared_error, np.float32([1]), targets).dtype == dtype
