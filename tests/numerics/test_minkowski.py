"""`pairwise_distances` of orders other than 2."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import checkify
from numpy import inf, nan

import fnops
from tests.reference import norms as reference
from tests.support import assert_close, assert_precise, float64, normal, of_any_size, seeds

N, M, D = 5, 6, 3  # Most tests use these sizes, and so share their programs.
COTANGENT = normal(N, M)


def _with_gradients(a, b, p):
    distances, pullback = jax.vjp(lambda a, b, p: fnops.pairwise_distances(a, b, p=p), a, b, p)
    return distances, *pullback(COTANGENT)


traced = jax.jit(_with_gradients)


@functools.partial(jax.jit, static_argnums=2)
def named(a, b, p):
    distances, pullback = jax.vjp(lambda a, b: fnops.pairwise_distances(a, b, p=p), a, b)
    return distances, *pullback(COTANGENT)


def true_slopes(a, b, p):
    """The gradient of each distance in its point of `a`."""
    differences = float64(a)[:, None] - float64(b)
    size, distances = np.abs(differences), reference.pairwise_distances(a, b, p=p)[..., None]
    if p == inf:
        ties = size == distances
        return np.sign(differences) * ties / ties.sum(-1, keepdims=True)
    ratios = np.divide(size, distances, out=np.ones_like(size), where=size > 0)
    return np.sign(differences) * ratios ** (p - 1) * (p > 0)


def check(run, a, b, p):
    distances, *gradients = run(a, b, float(p))
    assert_precise(distances, reference.pairwise_distances(a, b, p=p))
    terms = COTANGENT[..., None] * true_slopes(a, b, p)
    assert_precise(gradients[0], terms.sum(1), scale=np.abs(terms).sum(1), rtol=1e-4)
    assert_precise(gradients[1], -terms.sum(0), scale=np.abs(terms).sum(0), rtol=1e-4)


def with_ties():
    """Whole numbers, with equal points, equal coordinates and equal differences."""
    a, b = np.round(normal(N, D)), np.round(normal(M, D, seed=1))
    b[:2] = a[0], a[1] + [2, -2, 1]
    return a, b


@pytest.mark.gpu
@pytest.mark.also_under("gpu")  # Only the size of the chunks differs.
@given(seed=seeds, p=st.sampled_from([0, 0.25, 0.5, 1, 1.5, 2, 3, 50]))
def test_any_order_at_any_magnitude(seed, p):
    check(traced, of_any_size(N, D, seed=seed), of_any_size(M, D, seed=seed + 1), p)


@pytest.mark.gpu
@pytest.mark.parametrize("p", [0, 1, inf])
def test_orders_with_code_of_their_own(p):
    for seed in range(5):
        check(named, of_any_size(N, D, seed=seed), of_any_size(M, D, seed=seed + 9), p)
    check(named, *with_ties(), p)


@pytest.mark.gpu
@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, inf])
def test_equal_points_and_ties(p):
    check(traced, *with_ties(), p)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("run", "p", "point", "other"),
    [
        (traced, 0.01, [1e-30, 1e-30, 1e-30], 0),  # The sum's root alone overflows.
        (traced, 0.02, [1e25, 1e-25, 0], 0),  # The ratio underflows, and still counts.
        (traced, 1e-6, [0, 7, 0], 0),
        (traced, 3, [2e38, 2e38, 2e38], 0),
        (traced, 3, [3e38, 3e38, 3e38], 0),
        (traced, 1e30, [3, 7, 7], 0),
        (traced, 0, [1.2e-38, 1.3e-38, 1.4e-38], 1.3e-38),
        (named, 0, [1.2e-38, 1.3e-38, 1.4e-38], 1.3e-38),
        (named, 1, [1e38, 1e38, 1e38], 0),
    ],
)
def test_the_ends_of_the_range(run, p, point, other):
    a, b = np.full((N, D), point, "f4"), np.full((M, D), other, "f4")
    assert_precise(run(a, b, float(p))[0], reference.pairwise_distances(a, b, p=p))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("run", "p"), [(named, 0), (named, 1), (named, inf), (traced, 0), (traced, 0.5), (traced, 3)]
)
def test_a_bad_point_spoils_only_its_own_distances(run, p):
    a, b = normal(N, D), normal(M, D, seed=1)
    expected = reference.pairwise_distances(a, b, p=p)
    a[1, 0], b[2, 1] = nan, inf
    expected[:, 2], expected[1] = inf if p else D, nan
    assert_close(run(a, b, float(p))[0], expected)


def test_the_gradient_in_the_order():
    a, b = with_ties()
    above, below = (reference.pairwise_distances(a, b, p=1.5 + step) for step in (1e-6, -1e-6))
    assert_close(traced(a, b, 1.5)[3], np.vdot(above - below, COTANGENT) / 2e-6)


def test_squares_of_one_set_with_a_shorter_last_chunk():
    a = normal(7, 2)
    distances = np.asarray(fnops.pairwise_distances(a, squared=True, p=1))
    assert_precise(distances, reference.pairwise_distances(a, p=1) ** 2)
    assert (distances == distances.T).all()


@pytest.mark.parametrize(("n", "m", "d"), [(0, 3, 2), (3, 0, 2), (2, 3, 0)])
def test_empty(n, m, d):
    assert_close(fnops.pairwise_distances(np.ones((n, d)), np.ones((m, d)), p=3), np.zeros((n, m)))


@pytest.mark.parametrize("p", [1, 3, inf])
def test_memory_is_a_few_results(p):
    gradient = jax.jit(jax.grad(lambda a, b: fnops.pairwise_distances(a, b, p=p).sum(), (0, 1)))
    memory = gradient.lower(normal(1024, 256), normal(1024, 256)).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 10 * 1024 * 1024 * 4


@pytest.mark.parametrize("p", [-1.0, nan])
def test_a_wrong_traced_order_gives_nan(p):
    assert all(np.isnan(x).all() for x in traced(*with_ties(), p))


def test_a_wrong_traced_order_gives_a_message():
    checked = jax.jit(checkify.checkify(lambda p: fnops.pairwise_distances(np.ones((1, 2)), p=p)))
    assert "pairwise_distances: `p` must be at least 0" in checked(-1.0)[0].get()


@pytest.mark.parametrize(
    ("p", "error", "message"),
    [
        (-1, ValueError, "at least 0, got -1"),
        (nan, ValueError, "at least 0, got nan"),
        ("inf", TypeError, "a number"),
        (None, TypeError, "a number"),
        (np.ones(2), TypeError, "a number"),
    ],
)
def test_mistakes(p, error, message):
    with pytest.raises(error, match=f"^pairwise_distances: `p` must be {message}"):
        fnops.pairwise_distances(np.ones((2, 2)), p=p)
