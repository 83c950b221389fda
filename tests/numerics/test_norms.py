import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given

import fnops
from tests.reference import norms as reference
from tests.support import (
    FLOATS,
    assert_close,
    assert_hard_case,
    assert_precise,
    finite_to_second_order,
    float64,
    normal,
    numerical_gradient,
    of_any_size,
    seeds,
)

ORDERS = [1, 2, np.inf, 0.5, 1.5, 100]


@pytest.mark.parametrize(
    ("x", "order", "expected", "gradient"),
    [
        ([3e20, 4e20], 2, 5e20, [0.6, 0.8]),
        ([3e-25, 4e-25], 2, 5e-25, [0.6, 0.8]),
        (np.float16([300, 400]), 2, 500, [0.6, 0.8]),
        ([3.0, 4.0], 100, 4, [0.75**99, 1]),
        ([3e38, -3e38], 2, np.inf, [0.5**0.5, -(0.5**0.5)]),
        ([3e38, 1e38], 1000, 3e38, [1, 0]),
        ([2.0, -2.0, 0.0], np.inf, 2, [0.5, -0.5, 0]),
        ([1e30, -1e-30, 0.0], 1, 1e30, [1, -1, 0]),
    ],
)
def test_hard_cases(x, order, expected, gradient):
    for ord in order, lambda: jnp.asarray(order, float) + 0:  # Concrete, and then traced.
        value, slope = jax.jit(
            lambda x, p=ord: jax.value_and_grad(fnops.norm)(x, p() if callable(p) else p)
        )(jnp.asarray(x))
        assert_hard_case(value, expected)
        assert_hard_case(slope, gradient)


@functools.cache
def norms_and_gradients(order):
    return jax.jit(jax.vmap(jax.value_and_grad(lambda x: fnops.norm(x, order))))


@pytest.mark.parametrize(
    ("order", "dtype"),
    [(p, "float32") for p in ORDERS] + [(p, d) for p in (2, 3) for d in FLOATS if d != "float32"],
)
@given(seed=seeds)
def test_norm_at_any_magnitude(order, dtype, seed):
    x = of_any_size(16, 5, seed=seed, dtype=dtype, per_entry=bool(seed % 2))
    with jax.enable_x64(dtype == "float64"):
        values, gradients = norms_and_gradients(order)(x)
    x, truth = float64(x), reference.norm(float64(x), order, axis=1, keepdims=True)
    assert_precise(values, truth[:, 0])
    ratio = np.where(x == 0, 1, abs(x) / np.where(truth == 0, 1, truth))
    slopes = (
        (ratio == 1) / np.maximum((abs(x) == truth).sum(1, keepdims=True), 1)
        if order == np.inf
        else ratio ** (order - 1)
    )
    assert_precise(gradients, np.sign(x) * slopes, rtol=1e-4)


@pytest.mark.parametrize("dtype", FLOATS)
@given(seed=seeds)
def test_what_is_made_of_norms_at_any_magnitude(dtype, seed):
    a, b = (of_any_size(16, 3, seed=seed + i, dtype=dtype) for i in (0, 1))
    with jax.enable_x64(dtype == "float64"):
        units, clipped = fnops.normalize(a), fnops.clip_by_norm(a, 2.0, axis=1)
        cosines, slopes = cosine_and_gradient(a, b)
    a, b = float64((a, b))
    assert_precise(units, reference.normalize(a))
    assert_precise(clipped, reference.clip_by_norm(a, 2.0, axis=1))
    assert_precise(cosines, truth := reference.cosine_similarity(a, b), scale=1)
    size = reference.norm(a, axis=1, keepdims=True)
    inverse = 1 / np.where(size == 0, np.inf, size)
    assert_precise(
        slopes, (reference.normalize(b) - truth[:, None] * a * inverse) * inverse, inverse
    )


cosine_and_gradient = jax.jit(jax.vmap(jax.value_and_grad(fnops.cosine_similarity)))


@pytest.mark.parametrize("scale", [0, 1e-30, 1e-15, 1, 1e30])
def test_large_arrays_try_the_plain_sum_first(scale):
    x = normal(3, 30_000) * np.float32([[1], [scale], [1]])
    assert_precise(fnops.norm(x, axis=1), reference.norm(x, axis=1))
    assert_precise(
        jax.grad(lambda x: fnops.norm(x, axis=1).sum())(x), reference.normalize(float64(x))
    )


@pytest.mark.parametrize("order", ORDERS[:5])
def test_zeros_have_finite_derivatives(order):
    x = np.float32([[0, 0, 0], [0, 3, -4]])
    assert finite_to_second_order(lambda x: (fnops.norm(x, order, axis=1) - 1) ** 2, x)
    assert not jax.grad(lambda x: fnops.norm(x, order) ** 2)(x[0]).any()


def test_zero_vectors():
    zero = jnp.zeros(2)
    assert fnops.cosine_similarity(zero, [1, 2]) == 0
    assert not fnops.normalize(zero).any()
    assert_close(jax.jacobian(fnops.clip_by_norm)(zero, 1.0), np.eye(2), 0)
    assert finite_to_second_order(
        lambda x: fnops.cosine_similarity(x, x + 1) + fnops.normalize(x), zero
    )


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_the_hessian_curves_at_a_zero_entry(scale):
    x, expected = np.float32([0, 3, 4]) * scale, np.eye(3) - np.outer([0, 0.6, 0.8], [0, 0.6, 0.8])
    assert_close(jax.jit(jax.hessian(fnops.norm))(x), expected / 5 / scale)
    assert_close(jax.jit(jax.hessian(fnops.norm))(x, 2.0), expected / 5 / scale)


def test_gradient_in_the_order():
    x = np.float32([0, 1, -2, 3])
    expected = numerical_gradient(lambda p: reference.norm(x, p), 2.5)
    assert_close(jax.grad(fnops.norm, 1)(x, 2.5), expected)


def test_clipping():
    assert_hard_case(fnops.clip_by_norm(np.float16([300, 400]), 1.0), [0.6, 0.8])
    assert_hard_case(fnops.clip_by_norm([3e38, 3e38], 1.0), [0.5**0.5] * 2)
    assert (fnops.clip_by_norm(normal(5), np.inf) == normal(5)).all()
    assert not fnops.clip_by_norm(normal(5), 0).any()
    assert np.isnan(fnops.clip_by_norm(normal(5), -1)).all()
    for bad in np.nan, np.inf:
        assert np.isnan(fnops.clip_by_norm([bad, 1.0], 1.0)).any()


@pytest.mark.parametrize("order", ORDERS[:5])
def test_odd_input(order):
    z = normal(4) + 1j * normal(4, seed=1)
    assert_close(fnops.norm(z, order), reference.norm(z, order))
    assert np.allclose(
        jax.grad(fnops.norm)(z, order), jax.grad(jnp.linalg.norm)(z, order), atol=1e-5
    )
    results = fnops.norm([[np.nan, 1.0], [np.inf, 1.0], [np.nan, np.inf]], order, axis=1)
    np.testing.assert_equal(np.asarray(results), [np.nan, np.inf, np.nan])
    assert fnops.norm(np.zeros((2, 0)), order, axis=-1, keepdims=True).tolist() == [[0], [0]]


def test_cosines_never_pass_one():
    x = normal(1000, 7)
    assert fnops.cosine_similarity(x, 3 * x).max() == 1


def test_safe_sum():
    parts = [jnp.array([1, np.inf, np.nan, 3e38]), jnp.array([2, 0, 0, 3e38]), 1]
    assert fnops.safe_sum(parts, alt_value=-7).tolist() == [4, -7, -7, -7]
    assert jax.grad(lambda x: fnops.safe_sum([x, parts[1]]).sum())(parts[0]).tolist() == [
        1,
        0,
        0,
        0,
    ]
    assert fnops.safe_sum(np.float16([60000, 60000])) == 120000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fnops.norm([1.0], 0), "norm: `ord` must be above 0"),
        (lambda: fnops.norm([1.0], "fro"), "norm: `ord` must be a number"),
        (lambda: fnops.normalize([1.0], axis=1), "normalize: `axis` 1 is out of range"),
        (
            lambda: fnops.clip_by_norm([1.0], [1.0, 2.0]),
            "clip_by_norm: `max_norm` must be a scalar",
        ),
        (
            lambda: fnops.cosine_similarity(np.ones((3, 1)), np.ones(3)),
            r"cosine_similarity: `a` has shape \(3, 1\)",
        ),
        (lambda: fnops.safe_sum([]), "safe_sum: `parts` is empty; pass"),
        (lambda: fnops.safe_sum({"a": 1.0}), "safe_sum: `parts` is a dict; pass a list"),
        (
            lambda: fnops.safe_sum([np.ones((3, 1)), np.ones(3)]),
            "safe_sum: `parts` have the shapes",
        ),
        (
            lambda: fnops.pairwise_distances(np.ones((3, 2)), np.ones((3, 4))),
            "pairwise_distances: `a` has shape",
        ),
    ],
)
def test_mistakes(call, message):
    with pytest.raises((ValueError, TypeError), match=f"^{message}"):
        call()


@pytest.mark.parametrize("size", [1e-30, 1e30])
@pytest.mark.parametrize("side", [1, 200])
def test_the_norm_of_what_the_compiler_knows_to_be_constant(size, side):
    norm = jax.jit(lambda: fnops.norm(size * jnp.tile(jnp.array([3.0, 4.0]), side**2)))()
    assert_close(norm, 5 * side * size)
