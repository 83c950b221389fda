"""Both implementations of pooling against the reference, on random geometry."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fnops
from fnops.pooling import _reference, _unrolled
from fnops.pooling._window import resolve_window
from tests.pooling.strategies import awkward, settings
from tests.reference import pooling as reference
from tests.support import assert_close, normal, seeds, value_and_pullback

SMALL, LARGE = settings(), settings(max_size=70, max_rank=1) | settings(max_size=9, max_rank=2)
GEOMETRY = pytest.mark.parametrize("geometry", [SMALL, LARGE], ids=["small", "large"])


def check_max(function, x, options):
    expected = reference.max_pool(x, **options)
    indices, (axes, _) = reference.argmax_pool(x, **options), reference.windows(x.shape, **options)
    cotangent, tangent = normal(*expected.shape), normal(*x.shape, seed=1)
    y, gradient = value_and_pullback(function, x, cotangent)
    np.testing.assert_array_equal(y, expected)
    assert_close(gradient, reference.scatter(cotangent, indices, x.shape, axes))
    pushed = jax.jit(lambda x, tangent: jax.jvp(function, (x,), (tangent,))[1])(x, tangent)
    assert_close(np.vdot(pushed, cotangent), np.vdot(gradient, tangent), atol=1e-3)


@GEOMETRY
@given(data=st.data(), seed=seeds)
def test_max_pool(geometry, data, seed):
    shape, options = data.draw(geometry)
    check_max(lambda x: fnops.max_pool(x, **options), awkward(shape, seed), options)


@given(SMALL | LARGE, seeds)
def test_indices_and_min_pool(geometry, seed):
    shape, options = geometry
    x = awkward(shape, seed)
    ours = jax.jit(
        lambda x: (*fnops.max_pool_with_indices(x, **options), fnops.min_pool(x, **options))
    )
    expected = *reference.max_pool_with_indices(x, **options), reference.min_pool(x, **options)
    assert_close(ours(x), expected, 0)


@given(
    settings(dilated=False),
    st.sampled_from([0.5, 1, 2, 3.5, 100]),
    st.sampled_from([1e-30, 1, 1e30]),
)
def test_lp_pool(geometry, p, size):
    shape, options = geometry
    x, move = normal(*shape) * np.float32(size), normal(*shape, seed=1)
    expected = reference.lp_pool(x, p=p, **options)
    cotangent = normal(*expected.shape, seed=2)
    y, gradient = value_and_pullback(lambda x: fnops.lp_pool(x, p=p, **options), x, cotangent)
    assert_close(y, expected, atol=0)
    steps = (np.float64(move) * size * step for step in (1e-7, -1e-7))
    ahead, behind = (np.vdot(reference.lp_pool(x + s, p=p, **options), cotangent) for s in steps)
    terms = np.asarray(gradient) * move
    assert_close(terms.sum(), (ahead - behind) / 2e-7 / size, atol=1e-4 * np.abs(terms).sum())


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 6)), min_size=1, max_size=3),
    st.sampled_from([1, -1]),
    seeds,
)
def test_adaptive_pooling(sizes, channel_axis, seed):
    lengths, outputs = zip(*sizes, strict=True)
    shape = (2, 2, *lengths) if channel_axis == 1 else (2, *lengths, 2)
    x, options = awkward(shape, seed), {"output_shape": outputs, "channel_axis": channel_axis}
    with np.errstate(invalid="ignore"):
        expected = reference.adaptive_avg_pool(x, **options)
    assert_close(fnops.adaptive_avg_pool(x, **options), expected, atol=1e-6)

    axes, per_axis = reference.adaptive_windows(shape, **options)
    indices = reference.pool(lambda v, flat, _: flat[v.argmax(-1)], x, axes, per_axis)
    cotangent = normal(*indices.shape)
    y, gradient = value_and_pullback(lambda x: fnops.adaptive_max_pool(x, **options), x, cotangent)
    assert_close(y, reference.adaptive_max_pool(x, **options), 0)
    assert_close(gradient, reference.scatter(cotangent, indices, shape, axes))


@given(settings(), seeds)
def test_max_unpool(geometry, seed):
    shape, options = geometry
    indices = reference.argmax_pool(normal(*shape, seed=seed), **options)
    spatial_shape = [shape[axis] for axis in reference.windows(shape, **options)[0]]
    arguments, axis = (normal(*indices.shape), indices, spatial_shape), options["channel_axis"]
    expected = reference.max_unpool(*arguments, channel_axis=axis)
    assert_close(fnops.max_unpool(*arguments, channel_axis=axis), expected, 0)


@given(settings(), seeds)
def test_plain_max(geometry, seed):
    shape, options = geometry
    window = resolve_window(shape, **options)
    check_max(lambda x: _reference.window_max(x, window), awkward(shape, seed), options)


@GEOMETRY
@given(data=st.data(), count_include_pad=st.booleans())
def test_avg_pool(geometry, data, count_include_pad):
    shape, options = data.draw(geometry)
    options["count_include_pad"] = count_include_pad
    x, move = normal(*shape), normal(*shape, seed=1)
    expected = reference.avg_pool(x, **options)
    cotangent = normal(*expected.shape, seed=2)
    y, gradient = value_and_pullback(lambda x: fnops.avg_pool(x, **options), x, cotangent)
    assert_close(y, expected, atol=1e-6)
    slope = np.vdot(reference.avg_pool(move, **options), cotangent)
    assert_close(np.vdot(gradient, move), slope, atol=1e-4)


@given(SMALL | LARGE)
def test_tuned_sum_matches_the_plain_one(geometry):
    shape, options = geometry
    x, window = normal(*shape), resolve_window(shape, **options)
    cotangent = normal(*reference.avg_pool(x, **options).shape, seed=2)
    tuned, plain = (
        value_and_pullback(lambda x, module=module: module.window_sum(x, window), x, cotangent)
        for module in (_unrolled, _reference)
    )
    assert_close(tuned, plain, atol=1e-4)


@pytest.mark.parametrize(
    ("length", "size", "stride", "padding", "dilation"),
    [
        (37, 37, 1, 0, 1),  # A prime global window.
        (40, 37, 5, 0, 1),  # A prime lone window, short of the end.
        (90, 31, 2, 15, 1),  # A prime sliding window.
        (40, 36, 3, 30, 1),  # Whole blocks of padding.
        (200, 30, 12, 7, 4),  # Dilated blocks with gaps between them.
        (900, 800, 50, 0, 1),  # Factors that need factoring again.
    ],
)
def test_windows_taken_in_several_passes(length, size, stride, padding, dilation):
    options = {"window": (size,), "strides": stride, "padding": padding, "dilation": dilation}
    for seed in range(2):
        check_max(lambda x: fnops.max_pool(x, **options), awkward((length, 3), seed), options)
    x = normal(length, 3)
    assert_close(
        fnops.max_pool_with_indices(x, **options), reference.max_pool_with_indices(x, **options), 0
    )
    assert_close(fnops.avg_pool(x, **options), reference.avg_pool(x, **options))
