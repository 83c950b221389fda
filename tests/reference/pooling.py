"""Pooling, one window at a time."""

import itertools
import math

import numpy as np


def axis_windows(length, size, stride, padding, dilation, ceil_mode):
    """For each output: the positions that it reads, and how many taps lie within the padding."""
    span = dilation * (size - 1) + 1
    if padding == "SAME":
        total = max(0, (math.ceil(length / stride) - 1) * stride + span - length)
        padding = total // 2, total - total // 2
    low, high = {"VALID": (0, 0)}.get(padding, padding)
    count = (math.ceil if ceil_mode else math.floor)((length + low + high - span) / stride) + 1
    if ceil_mode and (count - 1) * stride >= length + low:
        count -= 1
    taps = [range(o * stride - low, o * stride - low + span, dilation) for o in range(count)]
    return [([i for i in t if 0 <= i < length], sum(i < length + high for i in t)) for t in taps]


def spatial_axes(ndim, rank, channel_axis):
    return [a for a in range(ndim) if channel_axis is None or a != channel_axis % ndim][-rank:]


def windows(
    shape, window, strides=None, padding="VALID", *, dilation=1, ceil_mode=False, channel_axis=-1
):
    """The spatial axes, and `axis_windows` for each."""
    axes = spatial_axes(len(shape), len(window), channel_axis)

    def each(value):
        return [value] * len(window) if isinstance(value, int | str) else value

    pads = [(p, p) if isinstance(p, int) else p for p in each(padding)]
    settings = zip(axes, window, each(strides or window), pads, each(dilation), strict=True)
    return axes, [axis_windows(shape[axis], *rest, ceil_mode) for axis, *rest in settings]


def pool(reduce, x, axes, per_axis):
    """Calls `reduce(values, flat positions, taps with padding)` on each window, row-major."""
    last = range(-len(axes), 0)
    x = np.moveaxis(np.asarray(x, np.float64), axes, last)
    batch, spatial = x.shape[: -len(axes)], x.shape[-len(axes) :]
    x, results = x.reshape(*batch, math.prod(spatial)), []
    for parts in itertools.product(*per_axis):
        positions, counts = zip(*parts, strict=True)
        flat = np.ravel_multi_index(np.meshgrid(*positions, indexing="ij"), spatial).ravel()
        results.append(reduce(x[..., flat], flat, math.prod(counts)))
    return np.moveaxis(np.stack(results, -1).reshape(*batch, *map(len, per_axis)), last, axes)


def max_pool(x, *args, **options):
    return pool(lambda v, *_: v.max(-1), x, *windows(np.shape(x), *args, **options))


def argmax_pool(x, *args, **options):
    return pool(lambda v, flat, _: flat[v.argmax(-1)], x, *windows(np.shape(x), *args, **options))


def avg_pool(x, *args, count_include_pad=False, divisor_override=None, **options):
    def mean(values, flat, padded):
        return values.sum(-1) / (divisor_override or (padded if count_include_pad else len(flat)))

    return pool(mean, x, *windows(np.shape(x), *args, **options))


def scatter(values, indices, shape, axes, add=True):
    """An array of `shape` with `values` at flat spatial `indices`: max pooling's gradient."""
    result = np.zeros(shape)
    for source in np.ndindex(values.shape):
        target = np.array(source)
        target[axes] = np.unravel_index(indices[source], [shape[a] for a in axes])
        result[tuple(target)] = values[source] + (result[tuple(target)] if add else 0)
    return result


def min_pool(x, *args, **options):
    return -max_pool(-np.asarray(x, np.float64), *args, **options)


def max_pool_with_indices(x, *args, **options):
    return max_pool(x, *args, **options), argmax_pool(x, *args, **options)


def max_unpool(y, indices, spatial_shape, *, channel_axis=-1):
    y = np.asarray(y, np.float64)
    axes, shape = spatial_axes(y.ndim, len(spatial_shape), channel_axis), np.array(y.shape)
    shape[axes] = spatial_shape
    return scatter(y, indices, shape, axes, add=False)


def lp_pool(x, *args, p=2.0, **options):
    def norm(values, *_):
        with np.errstate(divide="ignore"):  # In logarithms, so that large powers fit.
            return np.exp(np.logaddexp.reduce(p * np.log(np.abs(values)), -1) / p)

    return pool(norm, x, *windows(np.shape(x), *args, **options))


def adaptive_windows(shape, output_shape, channel_axis=-1):
    def along(n, m):
        return [(range(math.floor(i * n / m), math.ceil((i + 1) * n / m)), 0) for i in range(m)]

    axes = spatial_axes(len(shape), len(output_shape), channel_axis)
    return axes, [along(shape[a], m) for a, m in zip(axes, output_shape, strict=True)]


def adaptive_avg_pool(x, *args, **options):
    return pool(lambda v, *_: v.mean(-1), x, *adaptive_windows(np.shape(x), *args, **options))


def adaptive_max_pool(x, *args, **options):
    return pool(lambda v, *_: v.max(-1), x, *adaptive_windows(np.shape(x), *args, **options))
