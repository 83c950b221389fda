import jax
import numpy as np
import pytest
from hypothesis import example, given

import fnops
from tests.reference import norms as reference
from tests.support import (
    FLOATS,
    assert_close,
    assert_precise,
    finite_to_second_order,
    float64,
    normal,
    of_any_size,
    quick_jit,
    seeds,
)


@jax.jit
def distances_and_gradient(a, b, cotangent):
    distances, pullback = jax.vjp(lambda a: fnops.pairwise_distances(a, b), a)
    return distances, pullback(cotangent.astype(distances.dtype))[0]


def check(a, b):
    cotangent, truth = normal(len(a), len(b)), reference.pairwise_distances(float64(a), float64(b))
    distances, gradient = distances_and_gradient(a, b, cotangent)
    assert_precise(distances, truth)
    directions = reference.normalize(float64(a)[:, None] - float64(b))
    assert_precise(gradient, np.einsum("nm,nmd->nd", cotangent, directions), scale=len(b) ** 0.5)


@pytest.mark.gpu
@pytest.mark.also_under("gpu")  # Only the size of the chunks differs.
@given(seed=seeds)
@example(seed=119)
@example(seed=151)
def test_clusters_far_from_the_origin_and_from_each_other(seed):
    """On jax 0.10.2, the two examples fail if some loops subtract an unrounded centre."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(3, 6)) * 10 ** rng.uniform(0, 6) + 10 ** rng.uniform(0, 6)
    points = centres[rng.integers(3, size=50)] + rng.normal(size=(50, 6)) * 10 ** rng.uniform(-3, 3)
    check(points[:21].astype("f4"), points[19:].astype("f4"))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS)
@given(seed=seeds)
def test_any_magnitude(dtype, seed):
    with jax.enable_x64(dtype == "float64"):
        check(*(of_any_size(n, 3, seed=seed + n, dtype=dtype) for n in (9, 10)))


@pytest.mark.gpu
@pytest.mark.parametrize("squared", [False, True])
def test_one_set(squared):
    a = np.vstack([normal(6, 4), normal(2, 4)]) + 1000
    distances = np.asarray(fnops.pairwise_distances(a, squared=squared))
    assert_precise(distances, reference.pairwise_distances(a, squared=squared))
    assert (distances == distances.T).all()


@pytest.mark.gpu
def test_equal_points_have_finite_derivatives():
    a = np.vstack([normal(3, 2), normal(1, 2)]) + 1000
    with fnops.implementation("cpu"):
        assert finite_to_second_order(fnops.pairwise_distances, a)


@pytest.mark.gpu
def test_squared_distances_curve_on_equal_points():
    hessian = jax.hessian(
        lambda x: fnops.pairwise_distances(x[None], np.ones((1, 2)), squared=True).sum()
    )
    assert_close(quick_jit(hessian)(np.ones(2)), 2 * np.eye(2))


@pytest.mark.gpu
def test_a_bad_point_spoils_only_its_own_distances():
    a, b = normal(3, 4), normal(5, 4, seed=1)
    a[1, 0], b[2, 3] = np.nan, np.inf
    assert_close(fnops.pairwise_distances(a, b), reference.pairwise_distances(a, b))


@pytest.mark.parametrize(("n", "m", "d"), [(0, 3, 2), (3, 0, 2), (2, 3, 0), (1, 1, 1)])
def test_empty_and_single(n, m, d):
    assert_close(fnops.pairwise_distances(np.ones((n, d)), np.ones((m, d))), np.zeros((n, m)))


def test_memory_is_a_few_results():
    gradient = jax.jit(jax.grad(lambda a, b: fnops.pairwise_distances(a, b).sum(), (0, 1)))
    memory = gradient.lower(normal(1024, 256), normal(1024, 256)).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 10 * 1024 * 1024 * 4


def test_a_symbolic_number_of_points_is_still_chunked():
    b = jax.ShapeDtypeStruct(jax.export.symbolic_shape("m, 3"), "f4")
    exported = jax.export.export(jax.jit(fnops.pairwise_distances))(normal(7, 3), b)
    assert "?x7x3x" not in exported.mlir_module()
    a, b = normal(7, 3) + 1000, normal(5, 3) + 1000
    assert_precise(exported.call(a, b), reference.pairwise_distances(a, b))
