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


def lars(
    w,
    gradients,
    rates,
    *,
    momentum=0.9,
    weight_decay=0.0,
    trust_coefficient=0.001,
    eps=0.0,
    nesterov=False,
    variant="classic",
    trusted=True,
    stacked=False,
):
    def ratio(measured, extra=0.0):
        top, bottom = _per_layer_norm(w, stacked), _per_layer_norm(measured, stacked)
        defined = trusted & (top > 0) & (bottom > 0)
        return np.where(
            defined, trust_coefficient * top / np.where(defined, bottom + extra + eps, 1), 1
        )

    v = 0.0
    for g, rate in zip(gradients, rates, strict=True):
        d = g + weight_decay * w
        s = {
            "classic": rate * ratio(d) * d,
            "paper": rate * ratio(g, weight_decay * _per_layer_norm(w, stacked)) * d,
            "post_momentum": d,
        }[variant]
        v = momentum * v + s
        u = momentum * v + s if nesterov else v
        w = w - (rate * ratio(u) * u if variant == "post_momentum" else u)
    return w


def adamax_clip(
    w,
    gradients,
    rates,
    *,
    b1=0.9,
    b2=0.999,
    eps=1e-8,
    clip_multiplier=1.2,
    clip_eps=1e-4,
    bias_correction=False,
):
    m = v = 0.0
    for t, (g, rate) in enumerate(zip(gradients, rates, strict=True), 1):
        if clip_multiplier is not None:
            g = np.clip(g, -clip_multiplier * v - clip_eps, clip_multiplier * v + clip_eps)
        m, v = b1 * m + (1 - b1) * g, np.maximum(b2 * v, np.abs(g))
        w = w - rate * m / (1 - b1**t if bias_correction else 1) / (v + eps)
    return w


def sghmc(w, gradients, rates, *, noise, momentum=0.9, temperature=1.0, num_data=1):
    v = 0.0
    for g, rate, draw in zip(gradients, rates, noise, strict=True):
        v = (
            momentum * v
            - rate * g
            + np.sqrt(2 * (1 - momentum) * rate * temperature / num_data) * draw
        )
        w = w + v
    return w


def sgld(w, gradients, rates, *, noise, temperature=1.0, num_data=1):
    for g, rate, draw in zip(gradients, rates, noise, strict=True):
        w = w - rate * g + np.sqrt(2 * rate * temperature / num_data) * draw
    return w


def psgld(w, gradients, rates, *, decay=0.99, eps=1e-10, adapt_steps=None, **options):
    v, scaled = 1.0, []
    for t, (g, rate) in enumerate(zip(gradients, rates, strict=True)):
        if adapt_steps is None or t < adapt_steps:
            v = decay * v + (1 - decay) * g**2
        scaled.append(rate / np.sqrt(v + eps))
    return sgld(w, gradients, scaled, **options)


def add_langevin_noise(w, updates, rates, **options):
    return sgld(w, np.zeros(np.shape(updates)), rates, **options) + np.sum(updates, 0)


def scale_by_trust_ratio(
    w, updates, *, trust_coefficient=1.0, eps=0.0, max_trust_ratio=np.inf, stacked=False
):
    for u in updates:
        top, bottom = trust_coefficient * _per_layer_norm(w, stacked), _per_layer_norm(u, stacked)
        w = w + _ratio(top, bottom + eps * (bottom > 0), max_trust_ratio) * u
    return w


def clip_by_leaf_norm(w, updates, *, max_norm):
    return w + sum(u * min(1, max_norm / np.sqrt(np.sum(u**2))) for u in updates)


def recursive_coin_betting(w, gradients, *, initial_wealth=1.0):
    """Cutkosky and Sarlos's recursive optimizer, over their diagonal one with halved gradients."""
    wealth, largest = initial_wealth, 0.0
    inner_wealth, z_sum, a, inner_fraction = np.ones_like(w), 0.0, 5.0, 0.0
    for g in gradients:
        largest = max(largest, np.abs(g).sum())
        g = g / (largest or 1)
        x = inner_fraction * inner_wealth
        v = np.clip(x, -0.5, 0.5)
        wealth = wealth - np.sum(g * wealth * v)
        h = g / (1 - np.sum(g * v)) / 2
        h = np.where(h * (x - v) >= 0, h, 0)
        inner_wealth = inner_wealth - x * h
        z = h / (1 - h * inner_fraction)
        z_sum, a = z_sum + z, a + z**2
        inner_fraction = np.clip(-2 * z_sum / a, -0.5, 0.5)
    return w + wealth * np.clip(inner_fraction * inner_wealth, -0.5, 0.5)
