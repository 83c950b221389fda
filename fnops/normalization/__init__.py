"""Normalization of activations and of weights."""

from fnops.normalization._batch import RunningStats, batch_norm, fold_batch_norm
from fnops.normalization._group import group_norm, instance_norm
from fnops.normalization._layer import layer_norm, rms_norm
from fnops.normalization._local_response import local_response_norm
from fnops.normalization._spectral import spectral_norm
from fnops.normalization._weight import weight_norm, weight_norm_init

__all__ = [
    "RunningStats",
    "batch_norm",
    "fold_batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "local_response_norm",
    "rms_norm",
    "spectral_norm",
    "weight_norm",
    "weight_norm_init",
]
