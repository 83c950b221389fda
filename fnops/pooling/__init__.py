"""Pooling over any number of spatial axes."""

from fnops.pooling._adaptive import adaptive_avg_pool as adaptive_avg_pool
from fnops.pooling._adaptive import adaptive_max_pool as adaptive_max_pool
from fnops.pooling._average import avg_pool as avg_pool
from fnops.pooling._lp import lp_pool as lp_pool
from fnops.pooling._max import max_pool as max_pool
from fnops.pooling._max import max_pool_with_indices as max_pool_with_indices
from fnops.pooling._max import min_pool as min_pool
from fnops.pooling._unpool import max_unpool as max_unpool
