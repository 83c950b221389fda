"""Which entries each window reads. These tests compile nothing, so they try many windows."""

import itertools

import numpy as np
import pytest

from fnops.pooling._arguments import resolve_window
from fnops.pooling._clipping import clip_window
from fnops.pooling._cpu.passes import passes
from fnops.pooling._tiles import shifts
from tests.reference import pooling as reference


def positions_read(dim):
    """For each output, the positions in the input that it reads."""
    taps = range(-dim.low, dim.span - dim.low, dim.dilation)
    return [
        [p for tap in taps if 0 <= (p := tap + output * dim.stride) < dim.length]
        for output in range(dim.outputs)
    ]


def one_axis_windows(lengths, sizes, strides, dilations, pads):
    """Each window along one axis that is accepted, and the reference's account of it."""
    paddings = ["SAME", *itertools.product(pads, pads)]
    grid = itertools.product(lengths, sizes, strides, paddings, dilations, (False, True))
    for length, size, stride, padding, dilation, ceil_mode in grid:
        expected = reference.axis_windows(length, size, stride, padding, dilation, ceil_mode)
        arguments = (length,), (size,), stride, padding if padding == "SAME" else (padding,)
        options = {"dilation": dilation, "ceil_mode": ceil_mode, "channel_axis": None}
        if expected and all(positions for positions, _ in expected):
            yield *resolve_window(*arguments, **options), expected
        else:
            with pytest.raises(ValueError, match=r"spans|no element"):
                resolve_window(*arguments, **options)


@pytest.fixture(scope="module")
def small_windows():
    return list(
        one_axis_windows((1, 2, 5), (1, 2, 3, 6, 11), (1, 2, 3, 7), (1, 2, 6), (0, 1, 5, 10))
    )


def test_positions_and_counts(small_windows):
    for dim, expected in small_windows:
        positions, padded_counts = map(list, zip(*expected, strict=True))
        assert positions_read(dim) == positions
        assert dim.counts().tolist() == list(map(len, positions))
        assert dim.counts(include_padding=True).tolist() == padded_counts


def test_a_clipped_window_reads_the_same_entries(small_windows):
    for original, _ in small_windows:
        clipped = clip_window((original,))
        (dim,) = clipped.window
        positions = positions_read(dim)
        for _, index, extra in clipped.repeats:
            positions[index:index] = [positions[index]] * extra
        assert all(positions)
        assert positions[: original.outputs] == positions_read(original)
        assert dim.low >= 0
        assert -dim.overhang < dim.stride
        assert original.dilation > 1 or dim.size <= 4 * dim.length


def test_shifted_tiles_hold_each_tap_once(small_windows):
    for dim in {dim._replace(length=0, high=0, outputs=0) for dim, _ in small_windows}:
        offsets = [
            (taps[phase], shift * dim.stride + phase)
            for (shift,), taps in shifts((dim,))
            for phase in np.flatnonzero(taps >= 0)
        ]
        assert offsets == [(tap, tap * dim.dilation - dim.low) for tap in range(dim.size)]


def test_passes_read_the_same_entries_in_the_same_order():
    for dim, expected in one_axis_windows((37, 64), (28, 31, 36, 37), (1, 4, 50), (1, 2), (0, 13)):
        sources = [[position] for position in range(dim.length)]
        for (part,) in passes((dim,)):
            assert part.length == len(sources)
            sources = [[p for i in read for p in sources[i]] for read in positions_read(part)]
        assert sources == [positions for positions, _ in expected]
