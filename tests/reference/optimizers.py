"""Update rules for one leaf. Each takes every step's gradient, and returns the last weights."""

import numpy as np


def _per_layer_norm(x, stacked):
    return np.sqrt(np.sum(np.abs(x) ** 2, tuple(range(stacked, x.ndim)), keepdims=True))


def _ratio(top, bottom, limit=None):
    defined = (top > 0) & (bottom > 0)
    return np.where(defined, np.minimum(top / np.where(defined, bottom, 1), limit or np.inf), 1)


def lamb(
    w,
    gradients,
    rates,
    *,
    b1=0.9,
    b2=0.999,
    eps=1e-6,
    weight_decay=0.0,
    trusted=True,
    stacked=False,
    bias_correction=True,
    max_trust_ratio=None,
):
    m = v = 0.0
    for t, (g, rate) in enumerate(zip(gradients, rates, strict=True), 1):
        m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * np.abs(g) ** 2
        m_hat, v_hat = (m / (1 - b1**t), v / (1 - b2**t)) if bias_correction else (m, v)
        u = m_hat / (np.sqrt(v_hat) + eps) + weight_decay * w
        ratio = _ratio(_per_layer_norm(w, stacked), _per_layer_norm(u, stacked), max_trust_ratio)
        w = w - rate * (ratio if trusted else 1) * u
    return w
