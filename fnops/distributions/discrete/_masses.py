"""Terms of sums over outcomes, and counts."""

import jax.numpy as jnp
from jax import Array

from fnops._core.values import masked, nan_unless
from fnops._special.exponentials import exp_remainder


def entropy_of(p: Array, log_p: Array) -> Array:
    """`-p * log(p)`, and 0 at 0."""
    return -p * masked(log_p != -jnp.inf, log_p)


def divergence_term(p: Array, log_p: Array, q: Array, log_q: Array) -> Array:
    """`p * log(p / q) + q - p`, which is never negative and sums to the KL divergence."""
    possible, ruled_out = log_p != -jnp.inf, log_q == -jnp.inf
    change = masked(possible & ~ruled_out, log_q - log_p)
    near = possible & (jnp.abs(change) < 1)
    value = jnp.where(near, p * exp_remainder(masked(near, change)), q - p * (1 + change))
    return jnp.where(possible & ruled_out, jnp.inf, value)


def for_equal_counts(name: str, ours: Array, theirs: Array, divergence: Array) -> Array:
    message = f"kl_divergence: two {name}s have a closed form only if their `total_count` is equal"
    return nan_unless(ours == theirs, divergence, message)
