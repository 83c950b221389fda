import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import checkify

import fnops
from tests.reference import modeling as reference
from tests.support import assert_close, float64, normal, seeds, value_and_pullback

SHAPES = (3, 50, 6), (40, 6)


def check(x, codebook):
    x, codebook = np.float32(x), np.float32(codebook)
    codes, indices = fnops.nearest_code(x, codebook)
    np.testing.assert_array_equal(indices, reference.nearest_code(*float64((x, codebook)))[1])
    np.testing.assert_array_equal(codes, codebook[np.asarray(indices)])


@given(seeds, st.sampled_from([0, 1, 1e3, 1e5]), st.sampled_from([1e-30, 1e-3, 1, 1e30]))
def test_is_right_far_from_the_origin_and_at_any_magnitude(seed, offset, scale):
    check(*((normal(*shape, seed=seed + len(shape)) + offset) * scale for shape in SHAPES))


@given(seeds, st.sampled_from([10, 1e3, 1e5]))
def test_tight_clusters_far_apart(seed, spread):
    centres = spread * normal(5, 6, seed=seed)
    x = np.repeat(centres, 30, 0) + normal(150, 6, seed=seed + 1)
    check(x.reshape(3, 50, 6), np.repeat(centres, 8, 0) + normal(40, 6, seed=seed + 2))


@given(seeds)
def test_points_far_from_all_codes(seed):
    check(1e5 * normal(3, 50, 6, seed=seed), normal(40, 6, seed=seed + 1) / 1000)


@given(seeds, st.sampled_from([0, 1001]))
def test_ties_take_the_lowest_index(seed, offset):
    """On a small grid, most points tie between distinct codes, and many codes repeat."""
    rng = np.random.default_rng(seed)
    check(*(rng.integers(0, 3, shape) + offset for shape in SHAPES))


def test_several_blocks_with_a_remainder_and_many_ambiguous_rows():
    codebook = normal(2000, 2, seed=1)
    codebook[1000:] = codebook[:1000] + np.float32(1e-4) * (np.arange(1000) % 2)[:, None]
    check(normal(1031, 2), codebook)


@pytest.mark.extended
def test_builds_no_array_of_all_differences():
    program = jax.jit(fnops.nearest_code).lower(normal(4096, 64), normal(512, 64)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4 * 4096 * 512 * 4


def test_where_the_gradient_goes():
    x, codebook, cotangent = 1e4 * normal(9, 3), normal(4, 3, seed=1), normal(9, 3, seed=2)
    indices = reference.nearest_code(*float64((x, codebook)))[1]
    summed = np.eye(4)[indices].T @ cotangent
    for flag, expected in (False, (0 * x, summed)), (True, (cotangent, 0 * codebook)):

        def quantize(inputs, flag=flag):
            return fnops.nearest_code(*inputs, straight_through=flag)[0]

        value, gradients = value_and_pullback(quantize, (x, codebook), cotangent)
        np.testing.assert_array_equal(value, codebook[indices])
        assert_close(gradients, expected)


def test_a_half_precision_code_sums_its_gradient_in_float32():
    x, codebook = np.zeros((1000, 1), jnp.bfloat16), np.zeros((1, 1), jnp.bfloat16)
    gradient = jax.jit(jax.grad(lambda x, c: fnops.nearest_code(x, c)[0].sum(), 1))(x, codebook)
    assert gradient.item() == 1000


def test_values_that_are_not_finite():
    x, codebook = np.float32([[2], [np.nan], [np.inf]]), np.float32([[np.inf], [0], [3]])
    checked = jax.jit(checkify.checkify(fnops.nearest_code))
    error, (codes, indices) = checked(x, codebook)
    assert_close([codes, indices], [np.array([[3], [np.nan], [np.nan]]), np.array([2, 0, 0])])
    assert "nearest_code: `x` must be finite" in error.get()
    _, (codes, _) = checked(np.ones_like(x), np.float32([[1], [np.nan], [3]]))
    assert np.isnan(codes).all()


def test_under_vmap_and_checkify_with_some_ambiguous_rows():
    x, codebook = np.float32([[[0], [1]], [[3], [4]]]), np.float32([[2], [0], [4]])
    error, (_, indices) = checkify.checkify(jax.vmap(fnops.nearest_code, (0, None)))(x, codebook)
    assert (error.get(), indices.tolist()) == (None, [[1, 0], [0, 2]])


def test_one_vector_none_and_integers():
    code, index = fnops.nearest_code(np.array([4, 1]), np.array([[0, 0], [5, 0]]))
    assert (code.dtype, index.item()) == ("float32", 1)
    assert fnops.nearest_code(np.ones((0, 2)), np.ones((3, 2)))[1].shape == (0,)


@pytest.mark.parametrize("shapes", [((4, 3), (5, 2)), ((4, 3), (3,)), ((3,), (0, 3)), ((), (2, 1))])
def test_wrong_shapes(shapes):
    with pytest.raises(ValueError, match=r"nearest_code: `x` has shape .* \(codes, d\)"):
        fnops.nearest_code(*map(np.ones, shapes))
