"""Bijectors over events and splines, in float64 from their formulas."""

import numpy as np


def ordered(x):
    return np.cumsum(np.concatenate([x[..., :1], np.exp(x[..., 1:])], -1), -1)


def positive_ordered(x):
    return np.cumsum(np.exp(x), -1)


def simplex(x):
    size, left, shares = x.shape[-1], np.ones(x.shape[:-1]), []
    for k in range(size):
        logit = x[..., k] - np.log(size - k)
        shares.append(left * _sigmoid(logit))
        left = left * _sigmoid(-logit)
    return np.stack([*shares, left], -1)


def corr_cholesky(x):
    d = round((1 + np.sqrt(1 + 8 * x.shape[-1])) / 2)
    y, entries = np.zeros((*x.shape[:-1], d, d)), iter(np.moveaxis(x, -1, 0))
    for i in range(d):
        left = 1.0
        for j in range(i):
            entry = next(entries)
            y[..., i, j], left = left * np.tanh(entry), left / np.cosh(entry)
        y[..., i, i] = left
    return y


# Each Jacobian is triangular, so its log-det is the sum of the logs on its diagonal.


def ordered_log_det(x):
    return x[..., 1:].sum(-1)


def positive_ordered_log_det(x):
    return x.sum(-1)


def simplex_log_det(x):
    logits = x - np.log(np.arange(x.shape[-1], 0, -1))
    taken, kept = _log_sigmoid(logits), _log_sigmoid(-logits)
    return (taken + np.cumsum(kept, -1)).sum(-1)


def corr_cholesky_log_det(x):
    log_sech, total, start, row = np.log(2) - np.logaddexp(x, -x), 0.0, 0, 1
    while start < x.shape[-1]:
        entries = log_sech[..., start : start + row]
        total = total + (entries + np.cumsum(entries, -1)).sum(-1)
        start, row = start + row, row + 1
    return total


def spline(x, params, low, high):
    """The value and the log-det, from equations 4 and 5 of Durkan et al."""
    shape, bins = np.broadcast_shapes(x.shape, params.shape[:-1]), params.shape[-1] // 3
    x, params = np.broadcast_to(x, shape), np.broadcast_to(params, (*shape, 3 * bins + 1))

    def knots(logits):
        sizes = 1e-4 + (high - low - bins * 1e-4) * _softmax(logits)
        return low + np.concatenate([np.zeros((*shape, 1)), np.cumsum(sizes, -1)], -1)

    xs, ys = knots(params[..., :bins]), knots(params[..., bins : 2 * bins])
    slopes = 1e-4 + np.logaddexp(0, params[..., 2 * bins :] + np.log(np.expm1(1 - 1e-4)))
    k = (x[..., None] >= xs[..., 1:-1]).sum(-1, keepdims=True)
    x0, x1, y0, y1, d0, d1 = (
        np.take_along_axis(a, k + i, -1)[..., 0] for a in (xs, ys, slopes) for i in (0, 1)
    )
    inside = np.clip(x, low, high)
    s, z = (y1 - y0) / (x1 - x0), (inside - x0) / (x1 - x0)
    denominator = s + (d0 + d1 - 2 * s) * z * (1 - z)
    y = y0 + (y1 - y0) * (s * z**2 + d0 * z * (1 - z)) / denominator
    slope = s**2 * (d1 * z**2 + 2 * s * z * (1 - z) + d0 * (1 - z) ** 2) / denominator**2
    return y + slope * (x - inside), np.log(slope)


def affine_coupling(x, mask, shift_weights, scale_weights):
    """The value and the log-det, where the shift and the log-scale are linear in what is kept."""
    kept = np.where(mask, x, 0)
    shift, log_scale = kept @ shift_weights, kept @ scale_weights
    return np.where(mask, x, shift + np.exp(log_scale) * x), np.where(mask, 0, log_scale).sum(-1)


def _log_sigmoid(x):
    return -np.logaddexp(0, -x)


def _sigmoid(x):
    return np.exp(_log_sigmoid(x))


def _softmax(x):
    return np.exp(x - np.logaddexp.reduce(x, -1, keepdims=True))
