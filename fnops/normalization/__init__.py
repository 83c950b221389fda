"""Normalization of activations."""

from fnops.normalization._batch import RunningStats as RunningStats
from fnops.normalization._batch import batch_norm as batch_norm
