"""Norms and sums of arrays, and of trees given as lists. float64 holds any square of a float32."""

import numpy as np


def norm(x, ord=2, *, axis=None, keepdims=False):
    size = np.abs(x).astype(np.float64)
    peak = size.max(axis, keepdims=True, initial=0)
    if ord != np.inf:
        peak = peak * np.sum((size / np.where(peak, peak, 1)) ** ord, axis, keepdims=True) ** (
            1 / ord
        )
    return peak if keepdims else peak.squeeze(axis)


def normalize(x, ord=2, *, axis=-1):
    size = norm(x, ord, axis=axis, keepdims=True)
    return x / np.where(size, size, 1)


def clip_by_norm(x, max_norm, *, axis=None):
    return x * (max_norm / np.maximum(norm(x, axis=axis, keepdims=True), max_norm))


def cosine_similarity(a, b, *, axis=-1):
    return np.sum(normalize(a, axis=axis) * normalize(b, axis=axis), axis)


def pairwise_distances(a, b=None, *, squared=False, p=2.0):
    differences = np.float64(a)[:, None] - np.float64(a if b is None else b)
    if p == 2:
        squares = np.sum(differences**2, -1)
        return squares if squared else np.sqrt(squares)
    distances = norm(differences, p, axis=-1) if p else np.abs(np.sign(differences)).sum(-1)
    return distances**2 if squared else distances


def safe_sum(parts, *, alt_value=-np.inf):
    total = sum(map(np.float64, parts))
    return np.where(np.isfinite(total), total, alt_value)


class tree:
    def norm(leaves, ord=2):
        return norm(np.concatenate(leaves, axis=None), ord)

    def rms(leaves):
        return np.sqrt(np.mean(np.abs(np.concatenate(leaves, axis=None)) ** 2))

    def clip_by_norm(leaves, max_norm):
        return [x * (max_norm / max(tree.norm(leaves), max_norm)) for x in leaves]

    def kinetic_energy(leaves, *, chain_ndims=0):
        return sum(np.sum(x**2, tuple(range(chain_ndims, x.ndim))) / 2 for x in leaves)

    def add_n(trees):
        return tree.weighted_sum([1] * len(trees), trees)

    def weighted_sum(weights, trees):
        return [np.tensordot(weights, leaves, 1) for leaves in zip(*trees, strict=True)]
