import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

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
)

ORDERS = [1, 2, np.inf, 0.5, 1.5, 100]
NAMED_ORDERS = ORDERS[:3]  # These have code of their own. The others share one traced program.

value_and_gradient = jax.jit(jax.value_and_grad(fnops.norm))  # Here the order is always traced.


@functools.cache
def with_fixed_order(order):
    return jax.jit(jax.value_and_grad(lambda x: fnops.norm(x, order)))


def at_order(order):
    """`x -> (norm, gradient)`, by the code that a Python number as the order reaches."""
    if order in NAMED_ORDERS:
        return with_fixed_order(order)
    return lambda x: value_and_gradient(x, float(order))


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
    x = np.asarray(x, getattr(x, "dtype", np.float32))
    x, gradient = (np.pad(a, (0, 3 - len(a))) for a in (x, gradient))  # All then share a shape.
    for value, actual in at_order(order)(x), value_and_gradient(x, float(order)):
        assert_hard_case(value, expected)
        assert_hard_case(actual, gradient)


def rows_of_any_size(rows, length, dtype, seed=0):
    """In half of the rows the entries share a magnitude, and in the others each has its own."""
    halves = [
        of_any_size(rows // 2, length, seed=seed + i, dtype=dtype, per_entry=bool(i))
        for i in (0, 1)
    ]
    return np.concatenate(halves)


@functools.cache
def norms_and_gradients(named_order):
    def norm(x, order):
        return fnops.norm(x, named_order or order)

    return jax.jit(jax.vmap(jax.value_and_grad(norm), (0, None)))


@pytest.mark.parametrize(
    ("order", "dtype"),
    [(p, "float32") for p in ORDERS]
    + [(2, "float16"), (3, "bfloat16"), (2, "float64"), (3, "float64")],
)
def test_norm_at_any_magnitude(order, dtype):
    x, named_order = rows_of_any_size(320, 5, dtype), order if order in NAMED_ORDERS else None
    with jax.enable_x64(dtype == "float64"):
        values, gradients = norms_and_gradients(named_order)(x, float(order))
    x, truth = float64(x), reference.norm(float64(x), order, axis=1, keepdims=True)
    assert_precise(values, truth[:, 0])
    ratio = np.where(x == 0, 1, abs(x) / np.where(truth == 0, 1, truth))
    if order == np.inf:
        magnitudes = (ratio == 1) / np.maximum((abs(x) == truth).sum(1, keepdims=True), 1)
    else:
        magnitudes = ratio ** (order - 1)
    assert_precise(gradients, np.sign(x) * magnitudes, rtol=1e-4)


@pytest.mark.parametrize("dtype", [dtype for dtype in FLOATS if dtype != "bfloat16"])
def test_ops_built_on_norms_at_any_magnitude(dtype):
    @jax.jit
    def run(a, b):
        cosines = jax.vmap(jax.value_and_grad(fnops.cosine_similarity))(a, b)
        return fnops.normalize(a), fnops.clip_by_norm(a, 2.0, axis=1), *cosines

    a, b = (of_any_size(320, 3, seed=seed, dtype=dtype) for seed in (0, 1))
    with jax.enable_x64(dtype == "float64"):
        units, clipped, cosines, gradients = run(a, b)
    a, b = float64((a, b))
    assert_precise(units, reference.normalize(a))
    assert_precise(clipped, reference.clip_by_norm(a, 2.0, axis=1))
    assert_precise(cosines, truth := reference.cosine_similarity(a, b), scale=1)
    size = reference.norm(a, axis=1, keepdims=True)
    inverse = 1 / np.where(size == 0, np.inf, size)
    expected = (reference.normalize(b) - truth[:, None] * a * inverse) * inverse
    assert_precise(gradients, expected, inverse)


@pytest.mark.gpu
@pytest.mark.also_under("gpu")
@pytest.mark.also_under("reference", extended=True)
def test_large_arrays_try_the_plain_sum_first():
    @jax.jit
    def run(x):
        norms, pullback = jax.vjp(lambda x: fnops.norm(x, axis=1), x)
        return norms, *pullback(jnp.ones(3))

    for scale in 0, 1e-30, 1e-15, 1, 1e30:
        x = normal(3, 30_000) * np.float32([[1], [scale], [1]])
        norms, gradients = run(x)
        assert_precise(norms, reference.norm(x, axis=1))
        assert_precise(gradients, reference.normalize(float64(x)))


@pytest.mark.parametrize("orders", [[1], [2], [np.inf], [0.5, 1.5]], ids=str)
def test_zeros_have_finite_derivatives(orders):
    def losses(x):
        norms = jax.vmap(lambda p: fnops.norm(x, p, axis=1))
        return (norms(np.float32(orders)) if orders[1:] else fnops.norm(x, *orders, axis=1)) - 1

    assert finite_to_second_order(lambda x: losses(x) ** 2, np.float32([[0, 0, 0], [0, 3, -4]]))
    for order in orders:
        assert not np.any(np.hstack(at_order(order)(np.zeros(3, np.float32))))


def test_zero_vectors():
    @jax.jit
    def run(x):
        cosine = fnops.cosine_similarity(x, [1, 2])
        return cosine, fnops.normalize(x), jax.jacobian(fnops.clip_by_norm)(x, 1.0)

    zero = np.zeros(2, np.float32)
    assert_close(run(zero), (np.zeros(()), zero, np.eye(2)), 0)
    assert finite_to_second_order(lambda x: fnops.cosine_similarity(x, x + 1), zero)


@pytest.mark.parametrize("traced_order", [(), (2.0,)], ids=["fixed", "traced"])
def test_the_hessian_curves_at_a_zero_entry(traced_order):
    hessian = jax.jit(jax.hessian(fnops.norm))
    expected = np.eye(3) - np.outer([0, 0.6, 0.8], [0, 0.6, 0.8])
    for scale in 1e-30, 1, 1e30:
        assert_close(hessian(np.float32([0, 3, 4]) * scale, *traced_order), expected / 5 / scale)


def test_gradient_in_the_order():
    x = np.float32([0, 1, -2, 3])
    expected = numerical_gradient(lambda p: reference.norm(x, p), 2.5)
    assert_close(jax.jit(jax.grad(fnops.norm, 1))(x, 2.5), expected)


def test_clipping():
    def clip(x, max_norm):
        return np.asarray(fnops.clip_by_norm(np.float32(x), max_norm))

    assert_hard_case(fnops.clip_by_norm(np.float16([300, 400]), 1.0), [0.6, 0.8])
    assert_hard_case(clip([3e38, 3e38], 1.0), [0.5**0.5] * 2)
    assert (clip(normal(2), np.inf) == normal(2)).all()
    assert not clip(normal(2), 0.0).any()
    assert np.isnan(clip(normal(2), -1.0)).all()
    for bad in np.nan, np.inf:
        assert np.isnan(clip([bad, 1], 1.0)).any()


@pytest.mark.parametrize("order", [*NAMED_ORDERS, 1.5])
def test_complex_input(order):
    z = normal(4) + 1j * normal(4, seed=1)
    value, gradient = at_order(order)(z)
    norm = reference.norm(z, order)
    assert_close(value, norm)
    magnitudes = abs(z) == abs(z).max() if order == np.inf else (abs(z) / norm) ** (order - 1)
    assert np.allclose(gradient, z.conj() / abs(z) * magnitudes, atol=1e-5)


@pytest.mark.parametrize("order", ORDERS[:5])
def test_non_finite_and_empty_input(order):
    rows = np.float32([[np.nan, 1, 0], [np.inf, 1, 0], [np.nan, np.inf, 0]])
    np.testing.assert_equal([float(at_order(order)(x)[0]) for x in rows], [np.nan, np.inf, np.nan])
    assert fnops.norm(np.zeros((2, 0)), order, axis=-1, keepdims=True).tolist() == [[0], [0]]


def test_cosines_never_pass_one():
    x = normal(1000, 7)
    assert np.asarray(fnops.cosine_similarity(x, 3 * x)).max() == 1


def test_safe_sum():
    a, b = np.float32([1, np.inf, np.nan, 3e38]), np.float32([2, 0, 0, 3e38])
    assert fnops.safe_sum([a, b, 1], alt_value=-7).tolist() == [4, -7, -7, -7]
    gradient = jax.jit(jax.grad(lambda x: fnops.safe_sum([x, b]).sum()))(a)
    assert gradient.tolist() == [1, 0, 0, 0]
    assert float(fnops.safe_sum(np.float16([60000, 60000]))) == 120000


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


@pytest.mark.gpu
@pytest.mark.also_under("gpu")
@pytest.mark.also_under("reference", extended=True)
@pytest.mark.parametrize("side", [1, 200])
def test_the_norm_of_what_the_compiler_knows_to_be_constant(side):
    def norms():
        return [
            fnops.norm(size * jnp.tile(jnp.array([3.0, 4.0]), side**2)) for size in (1e-30, 1e30)
        ]

    assert_close(jax.jit(norms)(), [5e-30 * side, 5e30 * side])
