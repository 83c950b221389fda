"""Windows that are mostly padding, which are cut down to the data."""

import numpy as np
import pytest

import fnops
from tests.reference import pooling as reference
from tests.support import (
    assert_close,
    assert_close_normwise,
    normal,
    numerical_gradient,
    value_and_pullback,
)

HUGE = 10**9
# For an input of shape (5, 3, 2): a huge window, and a small one that reads the same entries.
WINDOWS = {
    "same": (((HUGE, HUGE), 1, "SAME"), ((9, 5), 1, "SAME")),
    "causal": (((HUGE, 2), 1, ((HUGE - 1, 0), 0)), ((5, 2), 1, ((4, 0), 0))),
    "strided": (((HUGE, 1), None, ((HUGE - 2, HUGE - 3), 0)), ((3, 1), None, ((1, 0), 0))),
    "single": (((10**30, 2), (10**30, 1), "SAME"), ((5, 2), (5, 1), "SAME")),
}


def extended(*values):
    return pytest.param(*values, marks=pytest.mark.extended)


@pytest.mark.parametrize(
    ("name", "window", "implementation"),
    [
        ("avg_pool", "strided", "cpu"),
        ("lp_pool", "same", "cpu"),
        extended("lp_pool", "causal", "gpu"),
        extended("lp_pool", "single", "reference"),
        extended("avg_pool", "same", "gpu"),
        extended("avg_pool", "single", "cpu"),
        extended("max_pool", "causal", "cpu"),
        extended("max_pool", "strided", "reference"),
        extended("max_pool", "single", "gpu"),
    ],
)
def test_pools(name, window, implementation):
    x, (huge, small), truth = normal(5, 3, 2), WINDOWS[window], getattr(reference, name)
    cotangent = normal(*truth(x, *small).shape, seed=1)
    with fnops.implementation(implementation):
        y, gradient = value_and_pullback(lambda x: getattr(fnops, name)(x, *huge), x, cotangent)
    assert_close(y, truth(x, *small))
    expected = numerical_gradient(lambda x: np.vdot(truth(x, *small), cotangent), x)
    assert_close_normwise(gradient, expected)


@pytest.mark.also_under("reference", extended=True)
def test_indices_counts_and_dilation():
    x, options = np.float32([1, 4, 2, 4, 3]), {"channel_axis": None}
    _, indices = fnops.max_pool_with_indices(x, (HUGE,), 1, ((0, HUGE - 1),), **options)
    mean = fnops.avg_pool(x, (HUGE,), 1, "SAME", count_include_pad=True, **options)
    alone = fnops.max_pool(x, (3,), 1, "SAME", dilation=HUGE, **options)
    pair = fnops.avg_pool(x, (3,), 1, ((0, 2),), dilation=3, **options)
    assert indices.tolist() == [1, 1, 3, 3, 4]
    assert_close([mean, alone, pair], [np.full(5, 14 / HUGE), x, np.array([2.5])])


@pytest.mark.also_under("reference", extended=True)
def test_local_response_norm():
    x = normal(2, 5)
    y = fnops.local_response_norm(x, HUGE, alpha=HUGE, beta=0.5, k=0)
    assert_close(y, x / np.linalg.norm(x, axis=1, keepdims=True))


def test_a_dilated_window_that_cannot_be_clipped_is_refused():
    with pytest.raises(ValueError, match=r"^max_pool: `window` with its `dilation` spans"):
        fnops.max_pool(np.ones(4), (10**6,), 1, 10**6 * 2 - 2, dilation=2, channel_axis=None)
