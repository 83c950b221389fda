"""The factor `x**(a - 1)` that the gamma, beta and Dirichlet densities share.

The textbook formulas subtract terms of size `a * log(a)`, which leaves no digits at a large `a`.
These use the ratio `r = x / mean` instead. Callers pass `excess = a * (r - 1)`, which they compute
without rounding error.
"""

import jax.numpy as jnp
from jax import Array

from fnops._special.arithmetic import safe_reciprocal
from fnops._special.exact import no_reassociate, product_minus, sum_parts
from fnops._special.logs import is_zero, log_and_deviance, log_quotient
from fnops._special.stirling import log_minus_digamma, stirling_difference, stirling_remainder


def log_kernel(a: Array, x: Array, mean: Array, excess: Array) -> Array:
    """`(a - 1) * log(r) - excess`, an unnormalized log-density. At `x = 0` it is its limit."""
    log_r, deviance = log_and_deviance(x, mean, a, excess)
    return jnp.where(is_zero(x), jnp.where(a == 1, a, (1 - a) * jnp.inf), -deviance - log_r)


def partial_in_x(a: Array, x: Array, excess: Array, rate: Array) -> Array:
    """`(a - 1) / x - rate`, the derivative of `log_kernel` in `x`."""
    at_zero = is_zero(x)
    inverse = safe_reciprocal(jnp.where(at_zero, 1, x))
    value = jnp.where(
        excess > -a / 2, (-no_reassociate(excess) - 1) * inverse, (a - 1) * inverse - rate
    )
    return jnp.where(at_zero & (a != 1), jnp.where(a > 1, jnp.inf, -jnp.inf), value)


def partial_in_concentration(a: Array, x: Array, mean: Array, excess: Array) -> Array:
    """`log(r) + log(a) - digamma(a)`, the derivative of a gamma log-density in `a`."""
    return log_quotient(x, mean, excess * (mean / a)) + log_minus_digamma(a)


def standard_gamma_entropy(a: Array) -> Array:
    """The entropy of Gamma(a, 1)."""
    return stirling_remainder(a) + (a - 1) * log_minus_digamma(a)


def kl_at_equal_means(a: Array, b: Array, gap: Array) -> Array:
    """KL(Gamma(a) || Gamma(b)) for two gammas with one mean. `gap` is `b - a`."""
    return stirling_difference(b, a, gap) - log_quotient(b, a, gap) + gap * log_minus_digamma(a)


def proportional_excess(weights: Array, amounts: Array, weights_low: Array | float = 0.0) -> Array:
    """`w * sum(amounts) / sum(w) - amounts` along the last axis, for `w = weights + weights_low`.

    It corrects for the rounding of the common factor `sum(amounts) / sum(w)`. A sum of deviances
    does not depend on that rounding to first order, but its derivatives do.
    """
    (weight_sum, weight_rest), (amount_sum, amount_rest) = sum_parts(weights), sum_parts(amounts)
    total = _sum(weights + weights_low)
    factor = _sum(amounts) / total
    weight_rest += _sum(weights_low + jnp.zeros_like(weights))
    rounding = product_minus(factor, weight_sum, amount_sum) + (factor * weight_rest - amount_rest)
    excess = product_minus(factor, weights, amounts) + factor * weights_low
    # Without a select after the sums, a CPU would fuse them with all this, and store each factor.
    return excess - (weights + weights_low) * no_reassociate(rounding / total)


def _sum(x: Array) -> Array:
    return x.sum(-1, keepdims=True)
