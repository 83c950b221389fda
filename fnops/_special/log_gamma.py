"""`lgamma` near 1, where Stirling's form has only absolute precision."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from fnops._core.values import masked
from fnops._special.logs import safe_log, unit_deviance
from fnops._special.series import by_precision, polynomial
from fnops._special.stirling import stirling_remainder


def lgamma1p_remainder(t: Array) -> Array:
    """`lgamma(1 + t) + euler_gamma * t`, which is about `(pi t)**2 / 12`, for positive `t`."""
    is_small = t < 0.5
    s, large = masked(is_small, t), jnp.where(is_small, 1, t)
    series = s * s * polynomial(-s, _coefficients(by_precision(t, 12, 27)))  # DLMF 5.7.3
    series += unit_deviance(1 + s, jnp.ones_like(s), s)
    stirling = stirling_remainder(large) + large * (safe_log(large) + (np.euler_gamma - 1))
    return jnp.where(is_small, series, stirling)


@functools.cache
def _coefficients(count: int) -> list[float]:
    """`(zeta(n) - 1) / n` from `n = 2` on. The rule of Euler and Maclaurin ends each sum."""
    end, n = 1000.0, np.arange(2.0, count + 2)
    rest = end**-n * (end / (n - 1) + 1 / 2 + n / (12 * end))
    return (((np.arange(2, end) ** -n[:, None]).sum(1) + rest) / n).tolist()
