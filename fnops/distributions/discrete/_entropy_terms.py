"""One outcome's term in an entropy or a KL divergence."""

import jax.numpy as jnp
from jax import Array

from fnops._core.values import masked, nan_unless
from fnops._special.exponentials import exp_remainder


def entropy_term(p: Array, log_p: Array) -> Array:
    """`-p * log(p)`, and 0 at 0."""
    return -p * masked(log_p != -jnp.inf, log_p)


def kl_term(p: Array, log_p: Array, q: Array, log_q: Array) -> Array:
    """`p * log(p / q) + q - p`, which is never negative and sums to the KL divergence."""
    possible, ruled_out = log_p != -jnp.inf, log_q == -jnp.inf
    log_ratio = masked(possible & ~ruled_out, log_q - log_p)
    is_close = possible & (jnp.abs(log_ratio) < 1)
    value = jnp.where(
        is_close, p * exp_remainder(masked(is_close, log_ratio)), q - p * (1 + log_ratio)
    )
    return jnp.where(possible & ruled_out, jnp.inf, value)


def require_equal_counts(name: str, p_count: Array, q_count: Array, divergence: Array) -> Array:
    """`divergence`, or NaN where the two distributions differ in `total_count`."""
    message = f"kl_divergence: two {name}s have a closed form only if their `total_count` is equal"
    return nan_unless(p_count == q_count, divergence, message)
