"""Losses and penalties.

Each file starts with its formulas, and its public functions follow. A public loss has three steps:

1. `_operands.py` checks the arrays, widens them to float32, and zeroes what `where` masks.
2. The formula gives the unreduced losses.
3. `apply_reduction`, in `_reduce.py`, applies `weights`, `where`, `reduction` and `axis_name`.

`huber_loss`, in `_regression.py`, is a short one to copy. A loss on a softmax is written on
`_statistics/`, so that `_blocked/` can run it without the logits.
"""

from fnops.losses._binary import (
    binary_cross_entropy,
    hinge_loss,
    sigmoid_cross_entropy,
    sigmoid_focal_loss,
)
from fnops.losses._critic import gradient_penalty
from fnops.losses._distillation import distillation_loss, linear_distillation_loss
from fnops.losses._embeddings import contrastive_loss, nt_xent_loss, triplet_loss
from fnops.losses._flow import endpoint_error, flow_outlier_rate, multiscale_endpoint_loss
from fnops.losses._focal import softmax_focal_loss
from fnops.losses._gaussian import gaussian_nll_loss
from fnops.losses._linear import linear_cross_entropy
from fnops.losses._log_probs import kl_loss, nll_loss
from fnops.losses._overlap import box_iou_loss, dice_loss, tversky_loss
from fnops.losses._penalties import l1_penalty, l2_loss, l2_penalty
from fnops.losses._pyramid import multilevel_loss
from fnops.losses._reduce import reduce_loss
from fnops.losses._regression import (
    absolute_error,
    huber_loss,
    log_cosh_loss,
    poisson_loss,
    reconstruction_loss,
    smooth_l1_loss,
    squared_error,
)
from fnops.losses._softmax import softmax_cross_entropy
from fnops.losses._token_stats import TokenStats, linear_token_stats

__all__ = [
    "TokenStats",
    "absolute_error",
    "binary_cross_entropy",
    "box_iou_loss",
    "contrastive_loss",
    "dice_loss",
    "distillation_loss",
    "endpoint_error",
    "flow_outlier_rate",
    "gaussian_nll_loss",
    "gradient_penalty",
    "hinge_loss",
    "huber_loss",
    "kl_loss",
    "l1_penalty",
    "l2_loss",
    "l2_penalty",
    "linear_cross_entropy",
    "linear_distillation_loss",
    "linear_token_stats",
    "log_cosh_loss",
    "multilevel_loss",
    "multiscale_endpoint_loss",
    "nll_loss",
    "nt_xent_loss",
    "poisson_loss",
    "reconstruction_loss",
    "reduce_loss",
    "sigmoid_cross_entropy",
    "sigmoid_focal_loss",
    "smooth_l1_loss",
    "softmax_cross_entropy",
    "softmax_focal_loss",
    "squared_error",
    "triplet_loss",
    "tversky_loss",
]
