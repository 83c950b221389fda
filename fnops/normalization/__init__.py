"""Normalization of activations and of weights."""

from fnops.normalization._batch import RunningStats as RunningStats
from fnops.normalization._batch import batch_norm as batch_norm
from fnops.normalization._batch import fold_batch_norm as fold_batch_norm
from fnops.normalization._group import group_norm as group_norm
from fnops.normalization._group import instance_norm as instance_norm
from fnops.normalization._layer import layer_norm as layer_norm
from fnops.normalization._layer import rms_norm as rms_norm
from fnops.normalization._local_response import local_response_norm as local_response_norm
from fnops.normalization._spectral import spectral_norm as spectral_norm
from fnops.normalization._weight import weight_norm as weight_norm
from fnops.normalization._weight import weight_norm_init as weight_norm_init
