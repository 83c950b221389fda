"""The modified Bessel function `I0` without its exponential growth, for arguments from 0."""

import functools

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import i0e, i1e

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import masked
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.logs import log_quotient
from fnops._special.series import by_precision, polynomial


@custom_jvp
def log_i0e(x: Array) -> Array:
    """`log(I0(x)) - x`."""
    return jnp.log(i0e(x))


log_i0e.defjvps(lambda dx, _, x: -dx * bessel_ratio_complement(x))


def bessel_ratio_complement(x: Array) -> Array:
    """`1 - I1(x) / I0(x)`, which is about `1 / (2 x)`."""
    threshold, terms = by_precision(x, (12, 10), (30, 20))
    is_large = x > threshold
    small, inverse = masked(~is_large, x), safe_reciprocal(jnp.where(is_large, x, threshold))
    zeroth, first = _hankel_series(0, terms), _hankel_series(1, terms)
    difference = [a - b for a, b in zip(zeroth, first, strict=True)]
    asymptotic = polynomial(inverse, difference) / polynomial(inverse, zeroth)
    return jnp.where(is_large, asymptotic, 1 - i1e(small) / i0e(small))


def log_i0e_difference(a: Array, b: Array) -> Array:
    """`log_i0e(a) - log_i0e(b)`. The error shrinks with `a - b`."""
    gap, middle = a - b, a / 2 + b / 2
    is_near = jnp.abs(gap) < by_precision(gap, 0.05, 5e-4) * jnp.maximum(middle, 1)
    # Near each other, the two-point rule of Gauss integrates the derivative.
    slopes = (bessel_ratio_complement(middle + sign * gap / 12**0.5) for sign in (1, -1))
    return jnp.where(is_near, -gap / 2 * sum(slopes), _log_i0e_quotient(a, b))


@custom_jvp
def _log_i0e_quotient(a: Array, b: Array) -> Array:
    return log_quotient(i0e(a), i0e(b))


@_log_i0e_quotient.defjvp
def _log_i0e_quotient_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    change = db * bessel_ratio_complement(b) - da * bessel_ratio_complement(a)
    return _log_i0e_quotient(a, b), change


@functools.cache
def _hankel_series(order: int, terms: int) -> list[float]:
    """The coefficients of `I(x) * exp(-x) * sqrt(2 pi x)` in powers of `1 / x` (DLMF 10.40.1)."""
    coefficients = [1.0]
    for k in range(1, terms):
        coefficients.append(coefficients[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    return coefficients
