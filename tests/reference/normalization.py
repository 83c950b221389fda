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


def fold_batch_norm(stats, scale=1.0, bias=0.0, *, eps=1e-5):
    multiplier = scale / np.sqrt(np.float64(stats[1]) + eps)
    return multiplier, bias - np.float64(stats[0]) * multiplier


def layer_norm(x, scale=None, bias=None, *, axis=-1, eps=1e-5, where=None):
    x, keep = _kept(x, where)
    mean, variance = moments(x, axis, where=where, keepdims=True)
    y = (x - mean) / np.sqrt(variance + eps)
    return keep * (y * _along(scale, 1, x, np.ravel(axis)) + _along(bias, 0, x, np.ravel(axis)))


def rms_norm(x, scale=None, *, axis=-1, eps=1e-6, where=None):
    x, _ = _kept(x, where)
    mean_square, _ = moments(x**2, axis, where=where, keepdims=True)
    return x / np.sqrt(mean_square + eps) * _along(scale, 1, x, np.ravel(axis))


def group_norm(
    x, num_groups, scale=None, bias=None, *, eps=1e-5, channel_axis=-1, batch_ndims=1, where=None
):
    x, keep = _kept(x, where)
    pairs = zip(*(np.split(a, num_groups, channel_axis) for a in (x, keep)), strict=True)
    axes = tuple(range(batch_ndims, x.ndim))
    y = np.concatenate([layer_norm(g, axis=axes, eps=eps, where=k) for g, k in pairs], channel_axis)
    return keep * (y * _along(scale, 1, x, [channel_axis]) + _along(bias, 0, x, [channel_axis]))


def instance_norm(x, *args, channel_axis=-1, **options):
    return group_norm(x, np.shape(x)[channel_axis], *args, channel_axis=channel_axis, **options)


def local_response_norm(x, size, *, alpha=1e-4, beta=0.75, k=1.0, channel_axis=-1):
    x = np.moveaxis(np.asarray(x, np.float64), channel_axis, 0)
    sums = [(x[max(0, c - size // 2) : c + (size + 1) // 2] ** 2).sum(0) for c in range(len(x))]
    return np.moveaxis(x / (k + alpha / size * np.stack(sums)) ** beta, 0, channel_axis)


def weight_norm(direction, gain, *, channel_axis=-1):
    channels = np.moveaxis(np.asarray(direction, np.float64), channel_axis, 0)
    scaled = [g * c / np.sqrt(np.sum(c**2)) for g, c in zip(gain, channels, strict=True)]
    return np.stack(scaled, channel_axis)


def weight_norm_init(preactivations, *, scale=1.0, eps=1e-7, where=None):
    mean, variance = moments(preactivations, tuple(range(np.ndim(preactivations) - 1)), where=where)
    gain = scale / np.sqrt(variance + eps)
    return gain, -mean * gain


def power_iteration(weight, u, steps):
    """The left and right singular vectors, as estimated after `steps`."""
    matrix, u = np.asarray(weight, np.float64).reshape(-1, len(u)), np.float64(u)
    v, u = matrix @ u, u / np.linalg.norm(u)
    for _ in range(steps):
        v = matrix @ u
        u = matrix.T @ v / np.linalg.norm(matrix.T @ v)
    return v / np.linalg.norm(v), u


def spectral_norm(weight, u, *, steps=1):
    left, right = power_iteration(weight, u, steps)
    sigma = left @ np.reshape(weight, (-1, len(u))) @ right
    return np.asarray(weight) / sigma, right if steps else u
