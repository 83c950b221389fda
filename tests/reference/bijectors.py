"""Bijectors over events and splines, in float64 from their formulas."""

import numpy as np
from scipy import special


def ordered(x):
    return np.cumsum(np.concatenate([x[..., :1], np.exp(x[..., 1:])], -1), -1)


def positive_ordered(x):
    return np.cumsum(np.exp(x), -1)


def simplex(x):
    size, left, shares = x.shape[-1], np.ones(x.shape[:-1]), []
    for k in range(size):
        logit = x[..., k] - np.log(size - k)
        shares.append(left * special.expit(logit))
        left = left * special.expit(-logit)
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
    taken, kept = special.log_expit(logits), special.log_expit(-logits)
    return (taken + np.cumsum(kept, -1)).sum(-1)


def corr_cholesky_log_det(x):
    log_sech, total, start, row = np.log(2) - np.logaddexp(x, -x), 0.0, 0, 1
    while start < x.shape[-1]:
        entries = log_sech[..., start : start + row]
        total = total + (entries + np.cumsum(entries, -1)).sum(-1)
        start, row = start + row, row + 1
    return total
