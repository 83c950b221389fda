"""Small ops that models are built from."""

from fnops.modeling._adversarial import adversarial_perturbation as adversarial_perturbation
from fnops.modeling._nearest_code import nearest_code as nearest_code
from fnops.modeling._orthonormalize import orthonormalize as orthonormalize
from fnops.modeling._rodrigues import rodrigues as rodrigues
from fnops.modeling._shake_shake import shake_shake as shake_shake
from fnops.modeling._simhash import simhash_decompose as simhash_decompose
from fnops.modeling._sobel import sobel_magnitude as sobel_magnitude
