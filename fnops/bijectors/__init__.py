"""Invertible elementwise maps, with the logarithms of their derivatives."""

from fnops.bijectors._affine import Affine as Affine
from fnops.bijectors._bijector import Bijector as Bijector
from fnops.bijectors._composed import Chain as Chain
from fnops.bijectors._composed import Inverse as Inverse
from fnops.bijectors._positive import Exp as Exp
from fnops.bijectors._positive import Softplus as Softplus
from fnops.bijectors._ratio import inverse_log_det_jacobian_ratio as inverse_log_det_jacobian_ratio
from fnops.bijectors._squashing import Sigmoid as Sigmoid
from fnops.bijectors._squashing import Tanh as Tanh
