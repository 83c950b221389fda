import functools

import jax
import numpy as np
import pytest

import fnops
from fnops._special.moments._cpu import Folding, folded_sums
from tests.reference import normalization as reference
from tests.support import assert_close, normal


@pytest.mark.parametrize(
    ("shape", "axis", "mask_shape", "keepdims"),
    [
        ((3, 9, 2), (0, -2), (3, 1, 2), True),
        ((4, 5), -1, (4, 5), False),
        ((5,), (), None, False),
    ],
)
def test_against_the_reference(shape, axis, mask_shape, keepdims):
    where = mask_shape and normal(*mask_shape, seed=1) > 0
    for offset in np.float32([0, 1e3, -1e6]):
        x = normal(*shape) + offset
        x = x if where is None else np.where(where, x, np.float32(np.nan))
        expected = reference.moments(x, axis, where=where, keepdims=keepdims)
        assert_close(fnops.moments(x, axis, where=where, keepdims=keepdims), expected, atol=1e-6)


@pytest.mark.gpu
@pytest.mark.also_under("gpu", "reference")
@pytest.mark.parametrize(
    ("axis", "dtype"), [((0, 1), "float32"), (1, "float16")], ids=["batch", "half-precision rows"]
)
def test_moments_about_the_mean_of_a_sample(axis, dtype):
    x = (normal(3, 70, 2) + 1000).astype(dtype)
    assert_close(fnops.moments(x, axis), reference.moments(x, axis), atol=1e-6)


@pytest.mark.gpu
@pytest.mark.also_under("gpu")
@pytest.mark.also_under("reference", extended=True)
@pytest.mark.parametrize(
    "x",
    [
        normal(64, 32, 32, 2) + np.float32(1e6),
        normal(64, 32, 32, 2) + np.float32(1e3) * (np.arange(32) < 4)[:, None, None],
        np.concatenate([np.full((1, 1, 1, 2), 1e8, "f4"), 1 + normal(10**5, 1, 1, 2)]),
    ],
    ids=["far from the origin", "first rows unlike the rest", "an outlier first"],
)
def test_large_arrays_keep_their_digits(x):
    assert_close(fnops.moments(x, (0, 1, 2)), reference.moments(x, (0, 1, 2)), 1e-4)


@pytest.mark.parametrize(
    ("axes", "axis", "mask_shape"),
    [((0, 1, 2), 1, (3, 12, 5, 1)), ((1, 3), 3, None), ((0, 1), 1, (3, 1, 1, 1))],
)
def test_the_cpus_folded_sums(axes, axis, mask_shape):
    x, where = normal(3, 12, 5, 8), mask_shape and normal(*mask_shape) > 0
    pivot = x.mean(axes, keepdims=True) + 1
    shifted = np.float64(x - pivot) * (True if where is None else where)
    sums = functools.partial(folded_sums, axes=axes, folding=Folding(axis, 4))
    expected = shifted.sum(axes, keepdims=True), (shifted**2).sum(axes, keepdims=True)
    assert_close(jax.jit(sums)(x, pivot, where), expected)


@pytest.mark.gpu
@pytest.mark.also_under("gpu", "reference", extended=True)
def test_constant_data_has_no_variance():
    _, variance = fnops.moments(np.full(1001, 0.1, np.float32), None)
    assert 0 <= float(variance) < 1e-20


def test_masked_entries_get_no_gradient():
    x, where = np.float32([1, np.nan, 3, np.inf]), np.array([True, False, True, False])
    gradients = jax.jit(jax.jacrev(lambda x: fnops.moments(x, 0, where=where)))(x)
    assert_close(gradients, (np.array([0.5, 0, 0.5, 0]), np.array([-1.0, 0, 1, 0])))


def test_nothing_kept_gives_zeros():
    assert not np.any(fnops.moments(np.float32([np.nan]), 0, where=False))
    assert not np.any(fnops.moments(np.zeros((0, 3)), None))


@pytest.mark.also_under("gpu")
def test_an_infinite_mean_is_infinite():
    assert float(fnops.moments(np.float32([1, np.inf]), 0)[0]) == np.inf


def test_a_vmap_axis_is_reduced_too():
    x, where = normal(3, 4), np.arange(12).reshape(3, 4) > 4
    across = jax.vmap(lambda x, m: fnops.moments(x, 0, where=m, axis_name="i"), 0, None, "i")
    assert_close(across(x, where), reference.moments(x, (0, 1), where=where))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"axis": 2}, ValueError, "`axis` 2 is out of range"),
        ({"axis": (0, -2)}, ValueError, "repeats an axis"),
        ({"axis": 0, "where": np.ones(3)}, TypeError, "`where` must be boolean"),
        ({"axis": 0, "where": [True, False]}, ValueError, r"`where` of shape \(2,\)"),
        ({"axis": 0, "axis_name": "data"}, ValueError, "'data' names no enclosing axis"),
    ],
)
def test_mistakes(arguments, error, message):
    with pytest.raises(error, match=f"^moments: .*{message}"):
        fnops.moments(np.ones((2, 3)), **arguments)
