"""Pure, jitted losses, normalization and pooling for JAX."""

from fnops import tree as tree
from fnops.losses import l2_loss as l2_loss
from fnops.losses import l2_penalty as l2_penalty
from fnops.losses import reduce_loss as reduce_loss
from fnops.losses import softmax_cross_entropy as softmax_cross_entropy
from fnops.normalization import RunningStats as RunningStats
from fnops.normalization import batch_norm as batch_norm
from fnops.normalization import fold_batch_norm as fold_batch_norm
from fnops.normalization import group_norm as group_norm
from fnops.normalization import instance_norm as instance_norm
from fnops.normalization import layer_norm as layer_norm
from fnops.normalization import local_response_norm as local_response_norm
from fnops.normalization import rms_norm as rms_norm
from fnops.normalization import spectral_norm as spectral_norm
from fnops.normalization import weight_norm as weight_norm
from fnops.normalization import weight_norm_init as weight_norm_init
from fnops.numerics import moments as moments
from fnops.pooling import adaptive_avg_pool as adaptive_avg_pool
from fnops.pooling import adaptive_max_pool as adaptive_max_pool
from fnops.pooling import avg_pool as avg_pool
from fnops.pooling import lp_pool as lp_pool
from fnops.pooling import max_pool as max_pool
from fnops.pooling import max_pool_with_indices as max_pool_with_indices
from fnops.pooling import max_unpool as max_unpool
from fnops.pooling import min_pool as min_pool
