"""Small ops that models are built from."""

from fnops.modeling._adversarial import adversarial_perturbation
from fnops.modeling._nearest_code import nearest_code
from fnops.modeling._orthonormalize import orthonormalize
from fnops.modeling._rodrigues import rodrigues
from fnops.modeling._shake_shake import shake_shake
from fnops.modeling._simhash import simhash_decompose
from fnops.modeling._sobel import sobel_magnitude

__all__ = [
    "adversarial_perturbation",
    "nearest_code",
    "orthonormalize",
    "rodrigues",
    "shake_shake",
    "simhash_decompose",
    "sobel_magnitude",
]
