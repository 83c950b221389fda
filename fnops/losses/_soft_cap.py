"""Gemma's soft cap on logits (Gemma Team, arXiv:2408.00118)."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from fnops._core.arguments import scalar
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import is_positive, masked, nan_unless
from fnops.losses._statistics.statistic import Summarize, with_logits


@custom_jvp
def _soft_cap(logits: Array, cap: Array) -> Array:
    """`cap * tanh(logits / cap)`. A class that `-inf` rules out stays ruled out."""
    return jnp.where(logits == -jnp.inf, logits, cap * jnp.tanh(logits / cap))


def _sech_squared(x: Array) -> Array:
    """The derivative of `tanh`. As `1 - tanh(x)**2` it would have no digits where `x` is large."""
    e = jnp.exp(jnp.where(x < 0, 2 * x, -2 * x))
    return 4 * e / ((1 + e) * (1 + e))


def _partial_in_cap(x: Array) -> Array:
    finite = masked(jnp.isfinite(x), x)
    return jnp.where(x == jnp.inf, 1, jnp.tanh(finite) - finite * _sech_squared(finite))


_soft_cap.defjvps(
    lambda dlogits, _, logits, cap: dlogits * _sech_squared(logits / cap),
    lambda dcap, _, logits, cap: dcap * _partial_in_cap(logits / cap),
)


def capped(summarize: Summarize, cap: Array | None) -> Summarize:
    """`summarize` of the logits after the cap, if there is one."""
    return summarize if cap is None else with_logits(summarize, _cap_each, cap)


def _cap_each(cap: Array, *logits: Array) -> list[Array]:
    return [_soft_cap(x, cap) for x in logits]


def checked_soft_cap(op_name: str, cap: ArrayLike | None, dtype: DTypeLike) -> Array | None:
    """The `soft_cap` argument as a scalar, which is NaN if it is out of range."""
    if cap is None:
        return None
    cap = scalar("soft_cap", cap, dtype)
    message = f"{op_name}: `soft_cap` must be above 0 and finite; pass None for no cap"
    return nan_unless(is_positive(cap), cap, message)
