"""Pooling over any number of spatial axes."""

from fnops.pooling._average import avg_pool as avg_pool
from fnops.pooling._max import max_pool as max_pool
