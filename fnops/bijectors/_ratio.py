"""Differences of log-dets."""

import itertools

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.errors import blame
from fnops._core.shapes import broadcast_shape
from fnops._core.values import nan_unless
from fnops.bijectors._bijector import Bijector, aligned, checked_bijector
from fnops.bijectors._composed import Chain, wide_input


def inverse_log_det_jacobian_ratio(p: Bijector, x: ArrayLike, q: Bijector, y: ArrayLike) -> Array:
    """`p.inverse_log_det_jacobian(x) - q.inverse_log_det_jacobian(y)`, without the cancellation.

    Chains are compared link by link, so a large term that both have does not round a small one.

    Examples:
        >>> exp = fnops.bijectors.Exp()
        >>> print(f"{fnops.bijectors.inverse_log_det_jacobian_ratio(exp, 1e6, exp, 1e6 + 1):.3e}")
        1.000e-06
    """
    with blame("inverse_log_det_jacobian_ratio"):
        p, q = checked_bijector("p", p), checked_bijector("q", q)
        x, y = wide_input("x", x), wide_input("y", y)
        broadcast_shape(x=x.shape, y=y.shape)
    total = jnp.zeros_like(jnp.add(*aligned(x, y)))
    for ours, theirs in itertools.zip_longest(
        p._links()[::-1], q._links()[::-1], fillvalue=Chain([])
    ):
        if type(ours) is type(theirs):
            gap = ours._log_det_gap(_in_range(ours, x), theirs, _in_range(theirs, y))
        else:
            gap = Bijector._log_det_gap(ours, x, theirs, y)
        total, x, y = jnp.add(*aligned(total, gap)), ours.inverse(x), theirs.inverse(y)
    return total


def _in_range(link: Bijector, y: Array) -> Array:
    low, high = link._range()
    message = (
        f"inverse_log_det_jacobian_ratio: {type(link).__name__} needs values from {low} to {high}"
    )
    return nan_unless((y >= low) & (y <= high), y, message)
