"""Differences of log-dets."""

import itertools
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.errors import error_context
from fnops._core.shapes import broadcast_shape
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.values import nan_unless
from fnops.bijectors._bijector import Bijector, aligned, checked_bijector
from fnops.bijectors._composed import Chain, wide_input
from fnops.bijectors._paths import Path


@allows_scalar_transfers
def inverse_log_det_jacobian_ratio(p: Bijector, x: ArrayLike, q: Bijector, y: ArrayLike) -> Array:
    """`p.inverse_log_det_jacobian(x) - q.inverse_log_det_jacobian(y)`, without the cancellation.

    Chains are compared link by link, so a large term that both have does not round a small one.

    Examples:
        >>> exp = fnops.bijectors.Exp()
        >>> print(f"{fnops.bijectors.inverse_log_det_jacobian_ratio(exp, 1e6, exp, 1e6 + 1):.3e}")
        1.000e-06
    """
    with error_context("inverse_log_det_jacobian_ratio"):
        p, q = checked_bijector("p", p), checked_bijector("q", q)
        x, y = wide_input("x", x), wide_input("y", y)
        broadcast_shape(x=x.shape, y=y.shape)
    return gaps(_checked_path(p, x), _checked_path(q, y))[0]


def gaps(p: Path, q: Path) -> tuple[Array, Array]:
    """The differences of the inverses' log-dets and of the inverses, taken link by link."""
    gap = jnp.subtract(*aligned(p.values[0], q.values[0]))
    total = jnp.zeros_like(gap)
    for i, (ours, theirs) in enumerate(
        itertools.zip_longest(p.links, q.links, fillvalue=Chain([]))
    ):
        x, y = (path.values[min(i, len(path.links))] for path in (p, q))
        kind: Any = type(ours) if type(ours) is type(theirs) else Bijector
        total = jnp.add(*aligned(total, kind._log_det_gap(ours, x, theirs, y)))
        gap = kind._inverse_gap(ours, x, theirs, y, gap)
    return total, gap


def _checked_path(bijector: Bijector, y: Array) -> Path:
    path = Path(bijector._links()[::-1], [])
    for link in path.links:
        low, high = link._range()
        message = f"inverse_log_det_jacobian_ratio: {type(link).__name__} needs {low} to {high}"
        path.values.append(nan_unless((y >= low) & (y <= high), y, message))
        y = link.inverse(y)
    path.values.append(y)
    return path
