"""Moments and other small numerics."""

from fnops.numerics._distances import pairwise_distances as pairwise_distances
from fnops.numerics._moments import moments as moments
from fnops.numerics._norms import clip_by_norm as clip_by_norm
from fnops.numerics._norms import cosine_similarity as cosine_similarity
from fnops.numerics._norms import norm as norm
from fnops.numerics._norms import normalize as normalize
from fnops.numerics._sums import safe_sum as safe_sum
