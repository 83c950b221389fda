import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from scipy.special import softmax

import fnops
from tests.losses.support import has_finite_derivatives
from tests.reference import losses as reference
from tests.support import (
    assert_close,
    assert_hard_case,
    assert_precise,
    float64,
    normal,
    numerical_gradient,
    of_any_size,
    seeds,
    value_and_pullback,
)


@jax.jit
def losses_and_gradients(student, teacher, temperature):
    def loss(student, teacher):
        return fnops.distillation_loss(student, teacher, temperature=temperature)

    return jax.vmap(jax.value_and_grad(loss))(student, teacher)


@pytest.mark.parametrize("temperature", [0.5, 1.0, 300.0])
@given(seed=seeds)
def test_near_and_far_students(temperature, seed):
    rng = np.random.default_rng(seed)
    teacher = (rng.normal(size=(32, 5)) * 10 ** rng.uniform(-1, 1, (32, 1))).astype("f4")
    noise = rng.normal(size=(32, 5)) * 10 ** rng.uniform(-2, 2, (32, 1))
    student = (teacher + noise + rng.choice([0, 100], (32, 1))).astype("f4")
    losses, gradients = losses_and_gradients(student, teacher, temperature)
    assert_precise(
        losses, reference.distillation_loss(student, teacher, temperature=temperature), rtol=1e-4
    )
    q, p = (softmax(float64(z) / temperature, 1) for z in (student, teacher))
    expected = temperature * (q - p)
    assert_precise(gradients, expected, abs(expected).max(1, keepdims=True) + 1e-10, rtol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.extended)])
@given(seed=seeds)
def test_any_magnitude(dtype, seed):
    student, teacher = (of_any_size(32, 5, seed=seed + i, dtype=dtype) for i in (0, 1))
    with jax.enable_x64(dtype == "float64"):
        losses, gradients = losses_and_gradients(student, teacher, 1.0)
    student, teacher = float64((student, teacher))
    expected = reference.distillation_loss(student, teacher)
    assert (np.asarray(losses) >= 0).all()
    assert_precise(
        losses, expected, expected + 1e-6, rtol=1e-4
    )  # The reference cancels below that.
    assert_precise(gradients, softmax(student, 1) - softmax(teacher, 1), 1)


def test_tiny_and_confident_divergences():
    student, teacher = np.float32([[1e-12, 0], [30, 0]]), np.float32([[0, 0], [31, 0]])
    losses, gradients = jax.device_get(losses_and_gradients(student, teacher, 1.0))
    assert_hard_case(losses, [1.25e-25, np.exp(-30) - 2 * np.exp(-31)])
    assert_hard_case(gradients[1], np.array([-1, 1]) * (np.exp(-30) - np.exp(-31)))


@pytest.mark.parametrize("kind", ["kl", "mse"])
def test_classes_ruled_out_and_the_teachers_gradient(kind):
    student = np.float32([[0.5, 0, -np.inf], [9, 0, -np.inf]])
    teacher = np.float32([[0, 0, -np.inf]] * 2)
    loss = functools.partial(fnops.distillation_loss, kind=kind)
    losses, gradient = value_and_pullback(lambda t: loss(student, t), teacher, np.ones(2))
    expected = reference.distillation_loss(student[:, :2], teacher[:, :2], kind=kind)
    assert_close(losses, expected * (1 if kind == "kl" else 2 / 3))
    assert not np.asarray(gradient).any()
    assert has_finite_derivatives(lambda s: loss(s, teacher), student)


def test_a_class_that_only_one_side_rules_out():
    student = np.float32([[0, -2], [0, -np.inf]])
    teacher = np.float32([[0, -np.inf], [0, 0]])
    losses, gradients = losses_and_gradients(student, teacher, 1.0)
    assert_close(losses, [np.log1p(np.exp(-2)), np.inf])
    assert_close(gradients, softmax(student, 1) - softmax(teacher, 1))


def test_the_temperature_can_be_learned():
    student = normal(4, 5)
    teacher = student + normal(4, 5, seed=1) * np.float32([[0.01], [0.3], [1], [9]])

    def total(ops):
        return lambda t: ops.distillation_loss(student, teacher, temperature=t, reduction="sum")

    value_and_grad = jax.jit(jax.value_and_grad(total(fnops)))
    assert_close(value_and_grad(2.0)[1], numerical_gradient(total(reference), 2.0), 1e-4)
    assert np.isnan(value_and_grad(-1.0)[0])
