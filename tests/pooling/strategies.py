"""Random pooling geometry and data."""

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from tests.reference import pooling as reference


@st.composite
def geometries(draw, max_size=4, max_rank=3, dilated=True):
    """An input shape, and arguments under which every window holds an element."""
    rank = draw(st.integers(1, max_rank))

    def each(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * rank))

    window, strides = each(1, max_size), each(1, max_size)
    dilation = each(1, 3) if dilated and draw(st.booleans()) else (1,) * rank
    spans = [d * (k - 1) + 1 for k, d in zip(window, dilation, strict=True)]
    pairs = st.tuples(*[st.tuples(st.integers(0, k - 1), st.integers(0, k - 1)) for k in window])
    padding = draw(st.sampled_from(["VALID", "SAME"]) | pairs)
    least = 0 if padding == "VALID" else -2
    shape = draw(st.lists(st.integers(1, 2), max_size=2))
    shape += [max(1, span + extra) for span, extra in zip(spans, each(least, 6), strict=True)]
    channel_axis = draw(st.none() | st.integers(-len(shape) - 1, len(shape)))
    if channel_axis is not None:
        shape.insert(channel_axis % (len(shape) + 1), 2)

    options = {"window": window, "strides": strides, "padding": padding}
    options |= {"ceil_mode": draw(st.booleans()), "channel_axis": channel_axis}
    options |= {"dilation": dilation} if dilated else {}
    _, per_axis = reference.windows(shape, **options)
    assume(all(windows and all(positions for positions, _ in windows) for windows in per_axis))
    return tuple(shape), options


def with_ties(shape, seed):
    """Values with many ties. An odd seed also gives infinities and NaN."""
    values = [-np.inf, -1, 0, 1, 2, np.inf, np.nan]
    odds = [[0, 0.25, 0.25, 0.25, 0.25, 0, 0], [0.8, 0.05, 0.05, 0.02, 0.02, 0.03, 0.03]][seed % 2]
    return np.random.default_rng(seed).choice(values, shape, p=odds).astype(np.float32)
