"""Invertible elementwise maps, with the logarithms of their derivatives."""

from fnops.bijectors._affine import Affine
from fnops.bijectors._bijector import Bijector
from fnops.bijectors._composed import Chain, Inverse
from fnops.bijectors._positive import Exp, Softplus
from fnops.bijectors._ratio import inverse_log_det_jacobian_ratio
from fnops.bijectors._squashing import Sigmoid, Tanh

__all__ = [
    "Affine",
    "Bijector",
    "Chain",
    "Exp",
    "Inverse",
    "Sigmoid",
    "Softplus",
    "Tanh",
    "inverse_log_det_jacobian_ratio",
]
