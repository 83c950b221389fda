"""Moments and normalization."""

import numpy as np


def _kept(x, where):
    keep = np.broadcast_to(True if where is None else where, np.shape(x))
    return np.where(keep, np.asarray(x, np.float64), 0), keep


def moments(x, axis, *, where=None, keepdims=False):
    x, keep = _kept(x, where)
    count = np.maximum(keep.sum(axis, keepdims=True), 1)
    mean = x.sum(axis, keepdims=True) / count
    variance = (keep * (x - mean) ** 2).sum(axis, keepdims=True) / count
    return (mean, variance) if keepdims else (mean.squeeze(axis), variance.squeeze(axis))


def _along(value, default, x, axes):
    if value is None:
        return default
    return np.expand_dims(value, [a for a in range(x.ndim) if a not in np.mod(axes, x.ndim)])


def batch_norm(
    x,
    stats,
    scale=None,
    bias=None,
    *,
    training,
    decay=0.99,
    eps=1e-5,
    channel_axis=-1,
    unbiased_running_variance=False,
    where=None,
):
    x, keep = _kept(x, where)
    axes = tuple(a for a in range(x.ndim) if a != channel_axis % x.ndim)
    used = moments(x, axes, where=where) if training else stats
    mean, variance = (_along(a, None, x, [channel_axis]) for a in used)
    y = (x - mean) / np.sqrt(variance + eps) * _along(scale, 1, x, [channel_axis])
    y = keep * (y + _along(bias, 0, x, [channel_axis]))
    if not training:
        return y, tuple(stats)
    n = keep.sum(axes)
    fresh = used[0], used[1] * (n / np.maximum(n - 1, 1) if unbiased_running_variance else 1)
    if stats is None:
        return y, fresh
    pairs = zip(stats, fresh, strict=True)
    return y, tuple(np.where(n > 0, decay * old + (1 - decay) * new, old) for old, new in pairs)
