"""Pure, jitted losses, normalization and pooling for JAX."""

from fnops import tree as tree
from fnops.losses import l2_loss as l2_loss
from fnops.losses import l2_penalty as l2_penalty
from fnops.losses import reduce_loss as reduce_loss
from fnops.losses import softmax_cross_entropy as softmax_cross_entropy
from fnops.normalization import RunningStats as RunningStats
from fnops.normalization import batch_norm as batch_norm
from fnops.numerics import moments as moments
from fnops.pooling import avg_pool as avg_pool
from fnops.pooling import max_pool as max_pool
