"""Orthonormal bases, from the LQ decomposition `rows = lower @ basis`."""

import functools

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.dtypes import floating, widen
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import is_subnormal, masked, nan_unless
from fnops._sharding.explicit import replicate_axes, with_auto_axes
from fnops._special.magnitudes import pow2_scale
from fnops.modeling._tiny_matrices import MAX_UNROLLED_WIDTH, unrolled_basis

_matmul = functools.partial(jnp.matmul, precision="highest")
_solve_lower = functools.partial(lax.linalg.triangular_solve, left_side=True, lower=True)


@custom_jvp
def _lq(rows: Array) -> tuple[Array, Array]:
    """`lower` and `basis`. The diagonal of `lower` is not negative, as in Gram-Schmidt."""
    q, r = jnp.linalg.qr(rows.mT)
    signs = jnp.where(jnp.diagonal(r, 0, -2, -1) < 0, -1, 1).astype(rows.dtype)
    return r.mT * signs[..., None, :], q.mT * signs[..., None]


def _basis(rows: Array) -> Array:
    # Scaling a row does not change the basis, so each is brought near 1, where nothing overflows.
    max_abs = jnp.max(jnp.abs(rows), -1, keepdims=True)
    rows *= masked(~is_subnormal(max_abs), pow2_scale(max_abs))
    finite = jnp.isfinite(rows).all((-2, -1), keepdims=True)
    basis = unrolled_basis(rows) if rows.shape[-1] <= MAX_UNROLLED_WIDTH else _lq(rows)[1]
    return nan_unless(finite, basis, "orthonormalize: `vectors` must be finite")


@op()
def orthonormalize(vectors: ArrayLike) -> Array:
    """Gram-Schmidt's result: row `i` is the unit vector along `v[i] - sum((v[i] @ q[j]) * q[j])`.

    The sum is over the earlier rows `j`. It is computed by Householder reflections, so the result
    is orthonormal to rounding however nearly the rows depend on each other, and at any magnitude.
    A row that is 0 or exactly dependent gets some unit vector orthogonal to the earlier ones.

    Args:
        vectors: Rows, of shape `(..., k, d)` with `k <= d`.

    Returns:
        An array of the same shape and float dtype.

    Examples:
        >>> print((fnops.orthonormalize([[-2.0, 0.0], [1.0, 1e-20]]) + 0).round(4).tolist())
        [[-1.0, 0.0], [0.0, 1.0]]
    """
    vectors = floating("vectors", vectors)
    if vectors.ndim < 2 or vectors.shape[-2] > vectors.shape[-1]:
        raise ArgumentError(
            f"`vectors` has shape {vectors.shape}; pass rows, (..., k, d) with k at most d, since "
            "no more than d can be orthogonal. For columns, pass `.mT`"
        )
    if 0 in vectors.shape:
        return vectors
    rows = replicate_axes(widen(vectors), vectors.ndim - 2, vectors.ndim - 1)
    return with_auto_axes(_basis, lambda rows: rows, rows).astype(vectors.dtype)


@_lq.defjvp
def _lq_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """JAX's own rule for QR multiplies at the default precision, and divides by a zero diagonal."""
    (lower, basis), (drows,) = _lq(*primals), tangents
    num_rows, width = basis.shape[-2:]
    batch_axes = range(lower.ndim - 2)
    eye = jnp.expand_dims(jnp.eye(num_rows, dtype=bool), batch_axes)
    # The last row of a square basis is not free: the other rows determine it, up to sign.
    is_free = jnp.expand_dims(jnp.arange(num_rows) < width - 1, (*batch_axes, -1))
    is_zero_pivot = eye & (lower == 0)  # Such a row depends on the earlier ones.
    drows = masked(~is_zero_pivot.any(-1, keepdims=True), drows)
    invertible = jnp.where(is_free & ~is_zero_pivot, lower, eye.astype(lower.dtype))
    solved = _solve_lower(invertible, masked(is_free, drows))  # inverse(lower) @ drows
    # Within the span, that is a lower triangular part, which changes `lower`, plus a skew-symmetric
    # part, which rotates the basis. The upper triangle belongs to the second alone.
    in_span = _matmul(solved, basis.mT)
    triangular = jnp.tril(in_span) + jnp.triu(in_span, 1).mT
    return (lower, basis), (_matmul(lower, triangular), solved - _matmul(triangular, basis))
