"""Minkowski distances, `sum(|a - b|**p)**(1 / p)`, between a few points and many.

No matrix product gives them, so they come from the differences. The caller bounds the memory by
passing a chunk of `b` at a time.
"""

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import masked
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.magnitudes import safe_abs
from fnops._special.norms.formulas import p_norm_gradients
from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_norm import scaled_norm

_COORDINATES = Reduction((2,))
_LIKE_INFINITY = 1e15  # From this order on, only the largest differences count.


def minkowski(a: Array, b: Array, p: Array | str) -> Array:
    """The distances, with a row for each point of `b`. `p` is "0", "1", "inf", or any order."""
    a, b = a[None], b[:, None]
    if not isinstance(p, str):
        positive = jnp.where(p == 0, 1, jnp.minimum(p, _LIKE_INFINITY))
        return jnp.where(p == 0, _count_unequal(a, b), _p_norm(b - a, positive).squeeze(2))
    if p == "0":
        return _count_unequal(a, b)
    if p == "1":
        return jnp.sum(safe_abs(b - a), 2)
    return scaled_norm([b - a], _COORDINATES, p).value.squeeze(2)


def _count_unequal(a: Array, b: Array) -> Array:
    """Order 0. It compares the coordinates, since the difference of two may underflow to 0."""
    differences = lax.stop_gradient(b - a)
    return jnp.sum(jnp.where(jnp.isnan(differences), differences, (a != b).astype(a.dtype)), 2)


@custom_jvp
def _p_norm(x: Array, p: Array) -> Array:
    """`peak * sum((|x| / peak)**p)**(1 / p)`, where `peak` is the largest of the `|x|`.

    For a small `p`, a ratio too small for the dtype still counts, and the factor of `peak` may be
    too large for it. The square roots of both are in range.
    """
    size = jnp.abs(x)
    peak = _COORDINATES.max([size])
    divisor = jnp.where(peak == 0, 1, peak)
    root_ratio = jnp.minimum(jnp.sqrt(size) * lax.rsqrt(divisor), 1)
    total = _COORDINATES.sum([jnp.where(size == divisor, 1, root_ratio ** (2 * p))])
    root_factor = total ** (0.5 / p)
    return peak * root_factor * root_factor


@_p_norm.defjvp
def _p_norm_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x, p), (dx, dp) = primals, tangents
    norm = _p_norm(x, p)
    (gradient,), dlog_norm_dp = p_norm_gradients(
        _COORDINATES, [x], p=p, unit=lambda x: x * safe_reciprocal(norm)
    )
    order_term = dp * (masked(norm < jnp.inf, norm) * dlog_norm_dp)
    return norm, _COORDINATES.sum([gradient * dx]) + order_term
