"""The factor `x**(a - 1)` that the gamma, beta and Dirichlet densities share.

Throughout, `r = x / mean`, and `excess` is `a * (r - 1)`, which callers find without rounding.
"""

import jax.numpy as jnp
from jax import Array

from fnops._special.exact import no_reassociate, product_minus, sum_parts
from fnops._special.logs import is_zero, log_and_deviance, log_quotient
from fnops._special.quotients import safe_reciprocal
from fnops._special.stirling import log_minus_digamma, stirling_difference, stirling_remainder


def shape_term(a: Array, x: Array, mean: Array, excess: Array) -> Array:
    """`(a - 1) * log(r) - excess`, and its limit at 0."""
    log, distance = log_and_deviance(x, mean, a, excess)
    return jnp.where(is_zero(x), jnp.where(a == 1, a, (1 - a) * jnp.inf), -distance - log)


def slope_in_x(a: Array, x: Array, excess: Array, rate: Array) -> Array:
    """The derivative of `shape_term` in `x`, which is `(a - 1) / x - rate`."""
    edge = is_zero(x)
    inverse = safe_reciprocal(jnp.where(edge, 1, x))
    value = jnp.where(
        excess > -a / 2, (-no_reassociate(excess) - 1) * inverse, (a - 1) * inverse - rate
    )
    return jnp.where(edge & (a != 1), jnp.where(a > 1, jnp.inf, -jnp.inf), value)


def slope_in_shape(a: Array, x: Array, mean: Array, excess: Array) -> Array:
    """`log(r)`, less its expectation under a gamma distribution."""
    return log_quotient(x, mean, excess * (mean / a)) + log_minus_digamma(a)


def entropy_term(a: Array) -> Array:
    """The entropy of a standard Gamma(a)."""
    return stirling_remainder(a) + (a - 1) * log_minus_digamma(a)


def shape_divergence(a: Array, b: Array, gap: Array) -> Array:
    """The KL divergence of Gamma(b) from Gamma(a) if their means are equal. `gap` is `b - a`."""
    return stirling_difference(b, a, gap) - log_quotient(b, a, gap) + gap * log_minus_digamma(a)


def excesses(weights: Array, amounts: Array, low: Array | float = 0.0) -> Array:
    """By how much `amounts` fall short of sharing their sum as `weights + low` say.

    A sum of deviances is blind to the rounding of the common factor, but its derivatives are not.
    """
    (weight, weight_rest), (amount, amount_rest) = sum_parts(weights), sum_parts(amounts)
    total = _sum(weights + low)
    factor, weight_rest = _sum(amounts) / total, weight_rest + _sum(low + jnp.zeros_like(weights))
    rounding = product_minus(factor, weight, amount) + (factor * weight_rest - amount_rest)
    return (
        product_minus(factor, weights, amounts)
        + factor * low
        - (weights + low) * (rounding / total)
    )


def _sum(x: Array) -> Array:
    return x.sum(-1, keepdims=True)
