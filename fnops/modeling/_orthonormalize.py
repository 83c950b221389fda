"""Orthonormal bases."""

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
from fnops.modeling import _tiny_matrices as tiny

_product = functools.partial(jnp.matmul, precision="highest")
_solved = functools.partial(lax.linalg.triangular_solve, left_side=True, lower=True)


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


def _basis(rows: Array) -> Array:
    peak = jnp.max(jnp.abs(rows), -1, keepdims=True)
    rows *= masked(~is_subnormal(peak), pow2_scale(peak))
    finite = jnp.isfinite(rows).all((-2, -1), keepdims=True)
    basis = tiny.basis(rows) if rows.shape[-1] <= tiny.WIDEST else _factored(rows)[1]
    return nan_unless(finite, basis, "orthonormalize: `vectors` must be finite")


@custom_jvp
def _factored(rows: Array) -> tuple[Array, Array]:
    """`rows` as `lower @ basis`, with no negative entry on the diagonal of `lower`."""
    q, r = jnp.linalg.qr(rows.mT)
    signs = jnp.where(jnp.diagonal(r, 0, -2, -1) < 0, -1, 1).astype(rows.dtype)
    return r.mT * signs[..., None, :], q.mT * signs[..., None]


@_factored.defjvp
def _factored_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """JAX's own rule for QR multiplies at the default precision, and divides by a zero diagonal."""
    (lower, basis), (move,) = _factored(*primals), tangents
    count, width = basis.shape[-2:]
    eye = jnp.expand_dims(jnp.eye(count, dtype=bool), range(lower.ndim - 2))
    # The other rows of a square basis settle its last, up to sign.
    free = jnp.expand_dims(jnp.arange(count) < width - 1, (*range(lower.ndim - 2), -1))
    dependent = eye & (lower == 0)
    move = masked(~dependent.any(-1, keepdims=True), move)
    solvable = jnp.where(free & ~dependent, lower, eye.astype(lower.dtype))
    relative = _solved(solvable, masked(free, move))
    within = _product(relative, basis.mT)
    # The basis turns within its span by the skew matrix that has this upper triangle.
    stretch = jnp.tril(within) + jnp.triu(within, 1).mT
    return (lower, basis), (_product(lower, stretch), relative - _product(stretch, basis))
