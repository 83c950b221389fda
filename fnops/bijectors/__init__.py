"""Invertible maps, with the logarithms of their Jacobians' determinants."""

from fnops.bijectors._affine import Affine
from fnops.bijectors._bijector import Bijector
from fnops.bijectors._composed import Chain, Inverse
from fnops.bijectors._corr_cholesky import CorrCholesky
from fnops.bijectors._coupling import MaskedCoupling
from fnops.bijectors._ordered import Ordered
from fnops.bijectors._positive import Exp, Softplus
from fnops.bijectors._ratio import inverse_log_det_jacobian_ratio
from fnops.bijectors._simplex import Simplex
from fnops.bijectors._spline import RationalQuadraticSpline
from fnops.bijectors._squashing import Sigmoid, Tanh

__all__ = [
    "Affine",
    "Bijector",
    "Chain",
    "CorrCholesky",
    "Exp",
    "Inverse",
    "MaskedCoupling",
    "Ordered",
    "RationalQuadraticSpline",
    "Sigmoid",
    "Simplex",
    "Softplus",
    "Tanh",
    "inverse_log_det_jacobian_ratio",
]
