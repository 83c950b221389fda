"""Pooling over any number of spatial axes.

Each op's file starts with its formula. `_arguments.py` turns the arguments into a `Window`, and
`_clipping.py` cuts that down to the data. The tuned versions are in `_cpu/` and `_gpu/`.
"""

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
