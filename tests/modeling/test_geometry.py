"""`orthonormalize`, `rodrigues` and `sobel_magnitude`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

import fnops
from fnops.modeling._tiny_matrices import MAX_UNROLLED_WIDTH
from tests.reference import modeling as reference
from tests.support import (
    assert_close,
    assert_close_normwise,
    assert_precise,
    finite_to_second_order,
    float64,
    normal,
    seeds,
    with_subnormals,
)


@given(seeds, st.sampled_from([(1, 1), (3, 3), (2, 4, 9)]))
def test_orthonormalize_at_any_magnitude(seed, shape):
    sizes = 10 ** np.random.default_rng(seed).uniform(-30, 30, (*shape[:-1], 1))
    vectors = np.float32(normal(*shape, seed=seed) * sizes)
    expected = reference.orthonormalize(float64(vectors))
    assert_close_normwise(fnops.orthonormalize(vectors), expected, 1e-4, axis=-1)


@given(seeds, st.sampled_from([1e-3, 1e-5, 1e-7, 0]), st.sampled_from([(3, 3), (6, 9)]))
def test_nearly_dependent_rows_stay_orthonormal_and_keep_their_spans(seed, spread, shape):
    vectors = np.float32(normal(1, shape[1], seed=seed) + spread * normal(*shape, seed=seed + 1))
    basis = float64(fnops.orthonormalize(vectors))
    assert_close(basis @ basis.T, np.eye(shape[0]), atol=1e-6)
    assert_close_normwise(np.tril(vectors @ basis.T) @ basis, vectors, 1e-6, axis=-1)


@pytest.mark.parametrize("small", [1e-4, 1e-10])
@pytest.mark.parametrize("rows", [3, 5])
def test_lauchlis_matrix(small, rows):
    """Classical Gram-Schmidt leaves the later rows at 60 degrees."""
    vectors = np.hstack([np.ones((rows, 1)), small * np.eye(rows)]).astype("f4")
    expected = reference.orthonormalize(float64(vectors))
    assert_close_normwise(fnops.orthonormalize(vectors), expected, axis=-1)


@pytest.mark.parametrize(
    "shape",
    [
        (1, 1),
        (2, 2),
        *(pytest.param(s, marks=pytest.mark.extended) for s in [(2, 3, 2, 3), (4, 4)]),
    ],
)
def test_tiny_matrices_match_wide_ones_to_second_order(shape):
    def padded(vectors):
        wide = jnp.pad(vectors, [(0, 0)] * (vectors.ndim - 1) + [(0, MAX_UNROLLED_WIDTH)])
        return fnops.orthonormalize(wide)[..., : shape[-1]]

    def derivatives(fn):
        gradient = jax.grad(lambda vectors: jnp.vdot(fn(vectors), weights))
        return jax.jit(lambda x: jax.jvp(lambda x: (fn(x), gradient(x)), (x,), (tangent,)))(vectors)

    vectors, tangent, weights = (normal(*shape, seed=seed) for seed in range(3))
    assert_close_normwise(derivatives(fnops.orthonormalize), derivatives(padded), 1e-4)


@pytest.mark.parametrize("width", [2, 6])
def test_derivatives_of_a_square_basis_hold_as_its_last_row_nears_the_others(width):
    def derivatives(vectors):
        gradient = jax.grad(lambda vectors: jnp.vdot(fnops.orthonormalize(vectors), weights))
        return jax.jvp(gradient, (vectors,), (tangent,))

    apart, tangent, weights = (normal(width, width, seed=seed) for seed in range(3))
    near = np.vstack([apart[:-1], apart[:1] + np.float32(1e-4) * apart[-1:]])
    assert_close_normwise(*map(jax.jit(derivatives), (near, apart)))


@pytest.mark.parametrize("width", [3, 7])
def test_zero_and_dependent_rows(width):
    @jax.jit
    def derivatives(vectors):
        basis, pullback = jax.vjp(fnops.orthonormalize, vectors)
        return basis, pullback(normal(3, width))[0]

    vectors = np.float32([[2], [0], [1]]) * np.eye(width, dtype="f4")[1:2]
    basis, gradient = float64(derivatives(vectors))
    assert_close([basis[0], basis @ basis.T], [np.eye(width)[1], np.eye(3)])
    assert np.isfinite(gradient).all()


@pytest.mark.extended
@pytest.mark.parametrize("width", [3, 7])
def test_zero_and_dependent_rows_have_finite_second_derivatives(width):
    vectors = np.float32([[2], [0], [1]]) * np.eye(width, dtype="f4")[1:2]
    assert finite_to_second_order(fnops.orthonormalize, vectors)


def test_an_infinity_spoils_only_its_own_matrix():
    bases = fnops.orthonormalize(np.float32([[[1, np.inf]], [[0, 3]]]))
    assert_close(bases, [[[np.nan, np.nan]], [[0, 1]]])


@given(seeds, st.sampled_from([1e-30, 1e-6, 0.1, 1, 2, 5]))
def test_rodrigues_matches_the_formula_and_scipy(seed, size):
    vectors = np.float32(size) * normal(20, 3, seed=seed)
    expected = reference.rodrigues(float64(vectors))
    assert_close(expected, Rotation.from_rotvec(float64(vectors)).as_matrix(), 1e-12, atol=1e-12)
    assert_close(fnops.rodrigues(vectors), expected, atol=2e-6 * min(max(size, 0.1), 2))


def test_a_small_rotation_keeps_its_second_order_part():
    vector = np.float32([1e-4, 2e-4, 0])
    assert_precise(fnops.rodrigues(vector), reference.rodrigues(float64(vector)))


rodrigues_derivatives = jax.jit(
    lambda x: (jax.jacrev(fnops.rodrigues)(x), jax.hessian(fnops.rodrigues)(x))
)


@pytest.mark.parametrize("size", [0, 1e-25, 1e-7])
def test_derivatives_of_rodrigues_at_0_are_those_of_the_exponential(size):
    jacobian, hessian = rodrigues_derivatives(np.full(3, size, "f4"))
    generators = np.cross(np.eye(3), np.eye(3)[:, None])
    products = np.einsum("aij,bjk->ikab", generators, generators)
    # Away from 0, the next order adds terms of the vector's size to the entries that are 0.
    assert_close(jacobian, np.moveaxis(generators, 0, -1), atol=3 * size)
    assert_close(hessian, (products + products.swapaxes(2, 3)) / 2, atol=3 * size)


@given(
    seeds,
    st.sampled_from([(1, 1, 1), (1, 5, 2), (2, 2, 1), (2, 3, 6, 7, 3)]),
    st.sampled_from([(0, 1), (1e4, 1), (0, 1e-30), (0, 1e30)]),
)
def test_sobel_magnitude(seed, shape, offset_and_scale):
    offset, scale = offset_and_scale
    images = np.float32(offset + scale * normal(*shape, seed=seed))
    assert_close(fnops.sobel_magnitude(images), reference.sobel_magnitude(float64(images)))


def test_sobel_of_bytes_matches_scipy():
    image = np.random.default_rng(0).integers(0, 256, (9, 8), np.uint8)
    expected = np.hypot(*(ndimage.sobel(float64(image), axis, mode="mirror") for axis in (0, 1)))
    assert_close(fnops.sobel_magnitude(image[..., None]), expected[..., None])


@jax.jit
def sobel_and_gradient(image):
    edges, pullback = jax.vjp(fnops.sobel_magnitude, image)
    return edges, pullback(normal(*image.shape, seed=1))[0]


def test_a_flat_image_has_no_edges_and_finite_derivatives():
    flat = np.full((5, 4, 2), 0.1, "f4")
    assert_close(sobel_and_gradient(flat), (0 * flat,) * 2)
    assert finite_to_second_order(fnops.sobel_magnitude, flat[:3, :, :1])


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_the_gradient_of_sobel_does_not_depend_on_the_magnitude(size):
    gradients = (sobel_and_gradient(normal(5, 4, 2) * np.float32(s))[1] for s in (size, 1))
    assert_close(*gradients, 1e-4)


@pytest.mark.parametrize(
    ("name", "shape", "fix"),
    [
        ("orthonormalize", (3,), "pass rows"),
        ("orthonormalize", (3, 2), "For columns"),
        ("rodrigues", (3, 4), r"pass \(\.\.\., 3\)"),
        ("sobel_magnitude", (8, 8), r"images\[\.\.\., None\]"),
    ],
)
def test_wrong_shapes(name, shape, fix):
    with pytest.raises(ValueError, match=f"{name}: .* has shape .*{fix}"):
        getattr(fnops, name)(np.ones(shape))


def test_sobel_of_a_heat_map_whose_tails_are_subnormal():
    squares = np.arange(-20.0, 20) ** 2
    image = np.exp(-(squares[:, None] + squares) / 4).astype(np.float32)[..., None]
    gradient = with_subnormals(jax.grad(lambda x: fnops.sobel_magnitude(x).sum()))(image)
    assert np.isfinite(gradient).all()
