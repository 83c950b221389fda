import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fnops
from fnops._special.moments._cpu import folded_sums
from fnops._special.moments.power_sums import plain_sums
from tests.reference import normalization as reference
from tests.support import assert_close, normal, seeds

shapes = st.lists(st.integers(1, 9), min_size=1, max_size=4)


@given(shapes, st.data(), seeds, st.sampled_from([0, 1e3, -1e6]), st.booleans(), st.booleans())
def test_against_the_reference(shape, data, seed, offset, use_mask, keepdims):
    axis = tuple(data.draw(st.sets(st.integers(-len(shape), -1))))
    x, where = normal(*shape, seed=seed) + np.float32(offset), None
    if use_mask:
        where = normal(*[data.draw(st.sampled_from([1, n])) for n in shape], seed=seed + 1) > 0
        x = np.where(where, x, np.float32(np.nan))
    options = {"where": where, "keepdims": keepdims}
    assert_close(
        fnops.moments(x, axis, **options), reference.moments(x, axis, **options), atol=1e-6
    )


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
    assert_close(fnops.moments(x, (0, 1, 2)), reference.moments(x, (0, 1, 2)), 1e-4, atol=0)


@pytest.mark.parametrize("mask_shape", [None, (3, 12, 5, 1), (3, 1, 1, 1)])
@pytest.mark.parametrize(("axes", "axis"), [((0, 1, 2), 1), ((1, 3), 3), ((0, 1), 1)])
def test_folded_sums_match_the_plain_ones(mask_shape, axes, axis):
    x = normal(3, 12, 5, 8)
    arguments = x, x.mean(axes, keepdims=True) + 1, mask_shape and normal(*mask_shape) > 0, axes
    assert_close(folded_sums(*arguments, axis, 4), plain_sums(*arguments))


def test_constant_data_has_no_variance():
    _, variance = fnops.moments(jnp.full(1001, 0.1), None)
    assert 0 <= variance < 1e-20


def test_masked_entries_get_no_gradient():
    x, where = jnp.array([1.0, jnp.nan, 3.0, jnp.inf]), np.array([True, False, True, False])
    gradients = jax.jacrev(lambda x: fnops.moments(x, 0, where=where))(x)
    assert_close(gradients, (np.array([0.5, 0, 0.5, 0]), np.array([-1.0, 0, 1, 0])), atol=0)


def test_nothing_kept_gives_zeros():
    assert fnops.moments([jnp.nan], 0, where=False) == (0, 0)
    assert fnops.moments(jnp.zeros((0, 3)), None) == (0, 0)


def test_an_infinite_mean_is_infinite():
    assert fnops.moments([1.0, jnp.inf], 0)[0] == jnp.inf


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
