"""Losses and penalties."""

from fnops.losses._binary import hinge_loss as hinge_loss
from fnops.losses._binary import sigmoid_cross_entropy as sigmoid_cross_entropy
from fnops.losses._binary import sigmoid_focal_loss as sigmoid_focal_loss
from fnops.losses._critic import gradient_penalty as gradient_penalty
from fnops.losses._distillation import distillation_loss as distillation_loss
from fnops.losses._embeddings import contrastive_loss as contrastive_loss
from fnops.losses._embeddings import nt_xent_loss as nt_xent_loss
from fnops.losses._embeddings import triplet_loss as triplet_loss
from fnops.losses._flow import endpoint_error as endpoint_error
from fnops.losses._flow import flow_outlier_rate as flow_outlier_rate
from fnops.losses._flow import multiscale_endpoint_loss as multiscale_endpoint_loss
from fnops.losses._linear import linear_cross_entropy as linear_cross_entropy
from fnops.losses._overlap import box_iou_loss as box_iou_loss
from fnops.losses._overlap import dice_loss as dice_loss
from fnops.losses._penalties import l1_penalty as l1_penalty
from fnops.losses._penalties import l2_loss as l2_loss
from fnops.losses._penalties import l2_penalty as l2_penalty
from fnops.losses._pyramid import multilevel_loss as multilevel_loss
from fnops.losses._reduce import reduce_loss as reduce_loss
from fnops.losses._regression import absolute_error as absolute_error
from fnops.losses._regression import huber_loss as huber_loss
from fnops.losses._regression import log_cosh_loss as log_cosh_loss
from fnops.losses._regression import poisson_loss as poisson_loss
from fnops.losses._regression import reconstruction_loss as reconstruction_loss
from fnops.losses._regression import squared_error as squared_error
from fnops.losses._softmax import softmax_cross_entropy as softmax_cross_entropy
