"""Pooling over any number of spatial axes."""

from fnops.pooling._adaptive import adaptive_avg_pool, adaptive_max_pool
from fnops.pooling._average import avg_pool
from fnops.pooling._lp import lp_pool
from fnops.pooling._max import max_pool, max_pool_with_indices, min_pool
from fnops.pooling._unpool import max_unpool

__all__ = [
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "lp_pool",
    "max_pool",
    "max_pool_with_indices",
    "max_unpool",
    "min_pool",
]
