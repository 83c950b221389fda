"""The formulas of `poisson_loss`."""

import math

import jax.numpy as jnp
from jax import Array

from fnops._core.values import masked
from fnops._special.arithmetic import multiply_no_nan
from fnops._special.exponentials import exp_remainder
from fnops._special.logs import deviance, log_minus, safe_log
from fnops._tuning.transforms import with_derivative_of
from fnops.losses._surprisal import surprisal


def poisson_of_log_rates(log_rates: Array, targets: Array, full: bool) -> Array:
    """`rates - targets * log_rates`. An infinite rate costs infinity, not `inf - inf`."""
    rates = jnp.exp(log_rates)
    losses = rates - multiply_no_nan(targets, masked(rates != jnp.inf, log_rates))
    if not full:
        return losses
    counts = jnp.maximum(targets, 1)
    return _add_stirling(losses, targets, counts * exp_remainder(-log_minus(counts, log_rates)))


def poisson_of_rates(rates: Array, targets: Array, eps: Array, full: bool) -> Array:
    """`rates - targets * log(rates + eps)`, and infinity for an infinite rate."""
    losses = rates + surprisal(targets, jnp.where(rates == jnp.inf, 1, rates + eps))
    if not full:
        return losses
    return _add_stirling(losses, targets, deviance(targets, rates + eps) - eps)


def _add_stirling(losses: Array, targets: Array, deviances: Array) -> Array:
    """Adds `t * log(t) - t + log(2 * pi * t) / 2` where the target `t` is above 1.

    For a large count, the first two terms nearly cancel the loss. `deviances` is the sum of those
    three, formed without that cancellation.
    """
    applies = targets > 1
    log = safe_log(jnp.where(applies, targets, 1))
    last_term = (log + math.log(2 * math.pi)) / 2
    plain = losses + masked(applies, targets * (log - 1) + last_term)
    precise = jnp.where(applies & jnp.isfinite(losses), deviances + last_term, losses)
    return with_derivative_of(plain, precise)
