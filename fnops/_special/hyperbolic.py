"""Hyperbolic functions whose derivatives keep their digits in the tails."""

import jax.numpy as jnp
from jax import Array

from fnops._core.autodiff.custom_jvp import custom_jvp


@custom_jvp
def log_cosh(x: Array) -> Array:
    """`log(cosh(x))`, precise near 0. Beyond 20 it is linear in any precision."""
    near = jnp.minimum(jnp.abs(x), 20)
    excess = jnp.expm1(near)
    return jnp.log1p(excess * excess / (2 * excess + 2)) + (jnp.abs(x) - near)


@custom_jvp
def tanh(x: Array) -> Array:
    """`tanh(x)`, with a derivative that keeps its digits where the value nears 1."""
    return jnp.tanh(x)


log_cosh.defjvps(lambda dx, _, x: dx * tanh(x))
tanh.defjvps(lambda dx, _, x: dx * jnp.exp(-2 * log_cosh(x)))
