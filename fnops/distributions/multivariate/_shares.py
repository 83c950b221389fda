"""What the families whose values hold shares of a whole have in common."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import floating, widen, widen_alike
from fnops._core.shapes import broadcast_shape, pad_rank
from fnops._core.values import sum_tolerance
from fnops._sharding.explicit import with_auto_axes
from fnops._special.arithmetic import safe_reciprocal
from fnops.distributions._arguments import checked_event
from fnops.distributions._family import Family

F = TypeVar("F", bound=Family)


def is_not_whole(total: Array) -> Array:
    """Where a sum of shares is too far from 1. It is False for NaN, so that NaN propagates."""
    return jnp.abs(total - 1) > sum_tolerance(total)


def widen_shares(x: ArrayLike, *, squared: bool = False) -> Array:
    """Normalizes a half-precision `x`, whose wider tolerance would be lost with its dtype.

    The shares are its entries along the last axis, or their squares.
    """
    x = floating("x", x)
    if not x.ndim or x.dtype.itemsize >= 4:
        return x
    total = (jnp.square(widen(x)) if squared else widen(x)).sum(-1, keepdims=True)
    is_off = jnp.abs(total - 1) > sum_tolerance(x)
    total = jnp.where(is_off, 1, total)
    return jnp.where(is_off, -1, widen(x) * safe_reciprocal(jnp.sqrt(total) if squared else total))


@functools.partial(jax.jit, static_argnums=(0, 3))
def apply_unconstrained(formula: Callable[[F, Array], Array], d: F, u: Array, size: int) -> Array:
    """Like `apply_per_event`, for unconstrained vectors `u` of `size` entries."""
    u = checked_event(u, (size,), "u")
    rank = len(broadcast_shape(u=u.shape[:-1], batch_shape=d.batch_shape))
    leaves, structure = jax.tree.flatten((d, u))
    d, u = structure.unflatten(widen_alike(*leaves))
    return with_auto_axes(
        lambda d, u: d._nan_if_invalid(formula(d, u)),
        lambda d, u: d._batch_zeros() + u.sum(-1),
        d._pad_batch_rank(rank),
        pad_rank(u, rank + 1),
    )
