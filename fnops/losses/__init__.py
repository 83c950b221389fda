"""Losses and penalties."""

from fnops.losses._penalties import l2_loss as l2_loss
from fnops.losses._penalties import l2_penalty as l2_penalty
from fnops.losses._reduce import reduce_loss as reduce_loss
from fnops.losses._softmax import softmax_cross_entropy as softmax_cross_entropy
