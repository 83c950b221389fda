"""Windows that are mostly padding, which are cut down to the data."""

import itertools

import jax
import numpy as np
import pytest

import fnops
from fnops.pooling._clipping import clipped
from fnops.pooling._window import resolve_window
from tests.support import assert_close, normal, value_and_pullback

implementations = pytest.mark.parametrize("name", ["reference", "cpu", "gpu"])
HUGE = 10**9


def reads(slide):
    taps = np.arange(slide.size) * slide.dilation - slide.low
    windows = (taps + i * slide.stride for i in range(slide.outputs))
    return [[p for p in window if 0 <= p < slide.length] for window in windows]


@pytest.mark.extended
def test_a_clipped_window_reads_the_same_entries():
    sizes, pads = (1, 2, 3, 6, 11), (0, 1, 2, 5, 10)
    for length, size, stride, dilation, low, high, ceil in itertools.product(
        (1, 2, 5), sizes, (1, 2, 3, 7), (1, 2, 3, 6), pads, pads, (False, True)
    ):
        try:
            window = resolve_window(
                (length,), (size,), stride, ((low, high),), dilation, ceil, None
            )
        except ValueError:
            continue
        part = clipped(window)
        (slide,), found = part.window, reads(*part.window)
        for _, index, extra in part.repeats:
            found[index:index] = [found[index]] * extra
        assert all(found)
        assert found[: window[0].outputs] == reads(*window)
        assert slide.low >= 0
        assert -slide.overhang < slide.stride
        assert dilation > 1 or slide.size <= 4 * length


@pytest.mark.extended
@implementations
@pytest.mark.parametrize("pool", [fnops.max_pool, fnops.avg_pool, fnops.lp_pool])
@pytest.mark.parametrize(
    ("huge", "small"),
    [
        (((HUGE, HUGE), 1, "SAME"), ((9, 5), 1, "SAME")),
        (((HUGE, 2), 1, ((HUGE - 1, 0), 0)), ((5, 2), 1, ((4, 0), 0))),
        (((HUGE, 1), None, ((HUGE - 2, HUGE - 3), 0)), ((3, 1), None, ((1, 0), 0))),
        (((10**30, 2), (10**30, 1), "SAME"), ((5, 2), (5, 1), "SAME")),
    ],
    ids=["same", "causal", "strided", "lone"],
)
def test_pools(name, pool, huge, small):
    x = normal(5, 3, 2)
    with fnops.implementation(name):
        cotangent = normal(*jax.eval_shape(lambda x: pool(x, *small), x).shape, seed=1)
        results = [
            value_and_pullback(lambda x, a=a: pool(x, *a), x, cotangent) for a in (huge, small)
        ]
    assert_close(*results)


@pytest.mark.extended
@implementations
def test_indices_counts_and_dilation(name):
    x, options = np.float32([1, 4, 2, 4, 3]), {"channel_axis": None}
    with fnops.implementation(name):
        _, indices = fnops.max_pool_with_indices(x, (HUGE,), 1, ((0, HUGE - 1),), **options)
        mean = fnops.avg_pool(x, (HUGE,), 1, "SAME", count_include_pad=True, **options)
        alone = fnops.max_pool(x, (3,), 1, "SAME", dilation=HUGE, **options)
        pair = fnops.avg_pool(x, (3,), 1, ((0, 2),), dilation=3, **options)
    assert indices.tolist() == [1, 1, 3, 3, 4]
    assert_close([mean, alone, pair], [np.full(5, 14 / HUGE), x, np.array([2.5])])


@pytest.mark.extended
@implementations
def test_local_response_norm(name):
    x = normal(2, 5)
    with fnops.implementation(name):
        y = fnops.local_response_norm(x, HUGE, alpha=HUGE, beta=0.5, k=0)
    assert_close(y, x / np.linalg.norm(x, axis=1, keepdims=True))


def test_a_dilated_window_that_cannot_be_clipped_is_refused():
    with pytest.raises(ValueError, match=r"^max_pool: `window` with its `dilation` spans"):
        fnops.max_pool(np.ones(4), (10**6,), 1, 10**6 * 2 - 2, dilation=2, channel_axis=None)
