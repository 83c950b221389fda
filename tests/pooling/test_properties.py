"""Both implementations of pooling against the reference, on random geometry."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fnops
from fnops.pooling import _cpu, _native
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


@given(settings(), seeds)
def test_native_max_that_accelerators_run(geometry, seed):
    shape, options = geometry
    window = resolve_window(shape, **options)
    check_max(lambda x: _native.window_max(x, window), awkward(shape, seed), options)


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
def test_tuned_sum_matches_the_native_one(geometry):
    shape, options = geometry
    x, window = normal(*shape), resolve_window(shape, **options)
    cotangent = normal(*reference.avg_pool(x, **options).shape, seed=2)
    tuned, native = (
        value_and_pullback(lambda x, module=module: module.window_sum(x, window), x, cotangent)
        for module in (_cpu, _native)
    )
    assert_close(tuned, native, atol=1e-4)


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
    assert_close(fnops.avg_pool(x, **options), reference.avg_pool(x, **options))
