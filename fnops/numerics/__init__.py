"""Norms, moments, distances and sums of arrays."""

from fnops.numerics._distances import pairwise_distances
from fnops.numerics._moments import moments
from fnops.numerics._norms import clip_by_norm, cosine_similarity, norm, normalize
from fnops.numerics._sums import safe_sum

__all__ = [
    "clip_by_norm",
    "cosine_similarity",
    "moments",
    "norm",
    "normalize",
    "pairwise_distances",
    "safe_sum",
]
