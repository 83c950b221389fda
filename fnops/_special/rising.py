"""What is left of the rising factorial `gamma(a + k) / gamma(a)` without its large terms.

The negative binomial, beta-binomial and Dirichlet-multinomial masses are products of such factors.
Callers add the large terms as deviances, as stirling.py describes. These functions run once for
every count, and so take as few logarithms as they can.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.values import masked
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.logs import safe_log
from fnops._special.quick_log import quick_log
from fnops._special.series import polynomial
from fnops._special.stirling import stirling_remainder
from fnops._tuning.hints import keep_fused

_LOG_2PI = math.log(2 * math.pi)

# `u` times this polynomial in `u = 1 / a` is Stirling's error to 4e-9, for every `a` from 1. Its
# derivative interpolates the true one at 7 Chebyshev points, and is right to 9e-8.
_COEFFICIENTS = (
    1 / 12,
    0.0,
    -2.77774754e-3,
    -2.17945077e-6,
    8.1864844e-4,
    -9.19606641e-5,
    -5.46134225e-4,
    4.41905755e-4,
    -1.14397894e-4,
)


def log_multiset_remainder(a: Array, k: Array) -> Array:
    """`log(choose(a + k - 1, k)) + k * log(k / n) + a * log(a / n)`, for `n = a + k`.

    `a` is positive and `k` is a count. It must not be differentiated.
    """
    n = a + k
    constant = (jnp.log(a) - _LOG_2PI) / 2 - _stirling_error(a)
    errors = _stirling_error_from_one(n) - _stirling_error_from_one(k)
    return masked(k != 0, constant + (errors - (quick_log(n) + quick_log(k)) / 2))


def digamma_step_remainder(a: Array, k: Array) -> Array:
    """`digamma(a + k) - digamma(a) - log((a + k) / a)`, the derivative of the above in `a`."""
    n = jnp.maximum(a + k, 1)
    _, at_a = jax.jvp(_stirling_error, (a,), (jnp.ones_like(a),))
    _, at_n = jax.jvp(_stirling_error_from_one, (n,), (jnp.ones_like(n),))
    return masked(k != 0, k * _reciprocal(n) * (safe_reciprocal(a) / 2) + (at_n - at_a))


def _stirling_error(a: Array) -> Array:
    """`lgamma(a + 1) - log(sqrt(2 pi a) * (a / e)**a)`, which is about `1 / (12 a)`."""
    small = a < 1
    low = jnp.where(small, a, 1)
    recurrence = (low + 0.5) * (jnp.log1p(low) - safe_log(low)) - 1
    return _stirling_error_from_one(jnp.where(small, a + 1, a)) + masked(small, recurrence)


def _stirling_error_from_one(a: Array) -> Array:
    u = _reciprocal(a)
    if a.dtype != jnp.float64:
        return u * polynomial(u, _COEFFICIENTS)
    series = u * polynomial(u * u, (1 / 12, -1 / 360, 1 / 1260))
    return jnp.where(a < 100, stirling_remainder(a) - (jnp.log(a) + _LOG_2PI) / 2, series)


def _reciprocal(a: Array) -> Array:
    return keep_fused(1 / a)
