"""`shake_shake` and `simhash_decompose`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fnops
from tests.reference import modeling as reference
from tests.support import (
    assert_close,
    assert_close_normwise,
    assert_precise,
    float64,
    normal,
    seeds,
)

KEY = jax.random.key(0)


@functools.partial(jax.jit, static_argnums=(0, 1))
def weights_by_both_modes(count, batch, key, training):
    branches = jnp.broadcast_to(jnp.eye(count)[:, None], (count, batch, count))
    mix = functools.partial(fnops.shake_shake, key=key, training=training)
    alpha, beta = jax.jvp(mix, (branches,), (branches,))
    return alpha, beta, jax.grad(lambda x: mix(x).sum())(branches)[..., 0].T


def weights(count, batch, key=KEY, training=True):
    """Each example's forward and backward weights, read off with one-hot branches.

    `training` is traced here.
    """
    alpha, beta, reverse_beta = jax.device_get(weights_by_both_modes(count, batch, key, training))
    assert_close(reverse_beta, beta)
    return alpha, beta


@pytest.mark.parametrize("count", [2, 3])
def test_the_two_passes_draw_independently_from_the_simplex(count):
    alpha, beta = weights(count, 4000)
    assert_close([alpha.sum(1), beta.sum(1)], [np.ones(4000)] * 2)
    for column in *alpha.T, *beta.T:
        assert stats.kstest(column, stats.beta(1, count - 1).cdf).pvalue > 1e-3
    assert abs(np.corrcoef(alpha[:, 0], beta[:, 0])[0, 1]) < 0.05


@given(seeds)
def test_shake_shake_mixes_each_example_with_its_weights(seed):
    branches, key = normal(3, 5, 4, 2, seed=seed), np.uint32([0, seed])
    expected = np.einsum("bi,ib...->b...", weights(3, 5, key)[0], float64(branches))
    assert_close_normwise(fnops.shake_shake(list(branches), key=key, training=True), expected)


def test_a_traced_false_takes_the_mean():
    assert_close(weights(3, 5, np.uint32([0, 0]), training=False), (np.full((5, 3), 1 / 3),) * 2)


def test_shards_with_one_key_draw_what_one_device_would():
    mix = functools.partial(fnops.shake_shake, key=KEY, training=True)
    shards = jax.vmap(functools.partial(mix, axis_name="i"), 1, axis_name="i")
    both_ways = jax.jit(lambda x: (shards(x.reshape(2, 2, 3, 3)).reshape(6, 3), mix(x)))
    assert_close(*both_ways(normal(2, 6, 3)))


def test_mistakes_in_shake_shake():
    with pytest.raises(ValueError, match=r"shake_shake: `branches` have the shapes \[\(2, 1\)"):
        fnops.shake_shake([np.ones((2, 1)), np.ones(2)], key=KEY, training=True)
    with pytest.raises(ValueError, match="shake_shake: `branches` is empty"):
        fnops.shake_shake([], key=KEY, training=True)
    with pytest.raises(TypeError, match="shake_shake: `key` must be one key"):
        fnops.shake_shake(np.ones((2, 2)), key=None, training=True)
    with pytest.raises(TypeError, match="shake_shake: `training` must be boolean"):
        fnops.shake_shake(np.ones((2, 2)), key=KEY, training=0.5)


@given(seeds, st.sampled_from([1, 30]))
def test_simhash_keeps_column_norms_of_any_size(seed, inner):
    matrix = normal(6, 5, seed=seed) * np.float32([0, 1e-30, 1, 1e3, 1e30])
    r, s, d = fnops.simhash_decompose(matrix, inner, key=np.uint32([0, seed]))
    signs, factors = reference.simhash_factors(float64(matrix), float64(r))
    np.testing.assert_array_equal(s, signs)
    assert_precise(d, factors)
    assert (np.asarray(s)[:, 0] == 1).all()


def test_simhash_is_normal_and_converges_as_documented():
    matrix = normal(20, 50)
    r, s, d = float64(fnops.simhash_decompose(matrix, 2000, key=KEY))
    assert stats.kstest(r.ravel(), "norm").pvalue > 1e-3
    errors = ((r @ s * d - matrix) ** 2).sum(0) / (matrix**2).sum(0)
    assert_close(errors.mean(), np.pi / 2 * 20 / 2000, 0.2)


def test_mistakes_in_simhash():
    with pytest.raises(ValueError, match=r"simhash_decompose: `matrix` has shape \(3,\)"):
        fnops.simhash_decompose(np.ones(3), 2, key=KEY)
    with pytest.raises(ValueError, match="simhash_decompose: `inner_dimension` is 0"):
        fnops.simhash_decompose(np.ones((3, 3)), 0, key=KEY)
    with pytest.raises(TypeError, match="simhash_decompose: `key` must be one key"):
        fnops.simhash_decompose(np.ones((3, 3)), 2, key=0)
