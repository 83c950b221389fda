"""Covariances that are a diagonal plus `r` columns, at a cost of `O(d r**2)`.

Let `A` be the factor with each row divided by its scale, and `y` a vector divided likewise.
Woodbury's identity gives the squared norm as `|y|**2` less a term that is almost as large, and
needs `I + A.T @ A`, in which a large `A` swamps the `I`. Least squares does without both. The
squared norm is the least `|y - A @ z|**2 + |z|**2` over all `z`, and so is what remains of `[y, 0]`
after a projection onto the columns of `[A, I]`, stacked.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from fnops._special.exact import no_reassociate, two_sum
from fnops._special.logs import log_quotient, safe_log
from fnops._special.magnitudes import floor_pow2
from fnops.distributions.continuous._normal import kl_of_scales
from fnops.distributions.multivariate._near_identity import cholesky_minus_identity


class LowRank(NamedTuple):
    """The covariance `factor @ factor.T + diag(scale**2)`. The two have one batch rank."""

    factor: Array
    scale: Array

    def decompose(self) -> "Decomposition":
        """A QR decomposition of `[A, I]`, in two passes.

        The first gives a rough `inverse(R)`, as a constant. Columns multiplied by that are nearly
        orthonormal, so the second pass and its derivatives are well conditioned.
        """
        scale, rank = self.scale[..., None], self.factor.shape[-1]
        relative = lax.stop_gradient(self.factor / scale)
        identity = jnp.zeros_like(relative, shape=(*relative.shape[:-2], rank, rank))
        identity += jnp.broadcast_to(jnp.eye(rank, dtype=scale.dtype), identity.shape)
        r = jnp.linalg.qr(jnp.concatenate([relative, identity], -2), mode="r")
        rough = jnp.triu(solve_triangular(r, identity))

        high, low = _product_parts("...dr,...rk->...dk", self.factor, rough, -2)
        top = (high + low) / scale
        gram = _matmul(top.mT, top) + _matmul(rough.mT, rough)
        correction = solve_triangular(jnp.linalg.cholesky(gram).mT, identity)
        return Decomposition(*self, _matmul(top, correction), _matmul(rough, correction))

    def kl(self, other: "LowRank") -> Array:
        """The KL divergence between two normal distributions with one mean."""
        p, q = self.decompose(), other.decompose()
        ratio, leverage = self.scale / other.scale, jnp.square(q.top).sum(-1)
        terms = kl_of_scales(self.scale, other.scale) - ratio * ratio * leverage / 2
        # Those terms hold `ratio**2 * (1 - leverage)`, which cancels for an entry that the factor
        # explains almost alone. The leverages add up to less than the rank, so few are above 1/2.
        size, rank = other.factor.shape[-2:]
        chosen = lax.top_k(lax.stop_gradient(leverage), min(size, 2 * rank))[1][..., None]
        is_chosen = chosen == lax.broadcasted_iota(
            jnp.int32, (*chosen.shape[:-1], size), ratio.ndim
        )
        axes = self.scale[..., None, :] * is_chosen.astype(ratio.dtype)
        terms = jnp.where(is_chosen.any(-2), log_quotient(other.scale, self.scale) - 0.5, terms)
        trace = q.squared_norms(axes).sum(-1) + q.squared_norms(self.factor.mT).sum(-1)
        return terms.sum(-1) + trace / 2 + (q.log_gain() - p.log_gain())


class Decomposition(NamedTuple):
    """A `LowRank`, and an orthonormal basis `[top, bottom]` of the columns of `[A, I]`.

    So `bottom` is `inverse(R)`, which is upper triangular.
    """

    factor: Array
    scale: Array
    top: Array
    bottom: Array

    def log_gain(self) -> Array:
        """What the factor adds to half the logarithm of the determinant."""
        return -safe_log(jnp.abs(jnp.diagonal(self.bottom, 0, -2, -1))).sum(-1)

    def half_log_det(self) -> Array:
        return safe_log(self.scale).sum(-1) + self.log_gain()

    def squared_distance(self, x: Array, loc: Array) -> Array:
        """`(x - loc) @ inverse(covariance) @ (x - loc)`."""
        residual, z = self.least_squares(x, loc)
        return jnp.square(residual).sum(-1) + jnp.square(z).sum(-1)

    def least_squares(self, x: Array, loc: Array) -> tuple[Array, Array]:
        """`y - A @ z` and the best `z`, where `y` is `(x - loc) / scale`."""
        offset, offset_error = two_sum(x, -loc)
        # The result is the same from any starting `z`. One near the best leaves little to project.
        z = lax.stop_gradient(_apply(self.bottom, _apply(self.top.mT, offset / self.scale)))
        high, low = _product_parts("...dr,...r->...d", self.factor, z, -1)
        residual = (no_reassociate(offset - high) + (offset_error - low)) / self.scale
        step = _apply(self.top.mT, residual) - _apply(self.bottom.mT, z)
        return residual - _apply(self.top, step), z + _apply(self.bottom, step)

    def log_gain_change(self, scaled_change: Array, shrinkage: Array) -> Array:
        """How `log_gain` changes when `A` becomes `A * (1 + shrinkage) + scaled_change`."""
        move = _matmul(scaled_change, self.bottom) + self.top * shrinkage[..., None]
        half = _matmul(move.mT, self.top + move / 2)
        return jnp.log1p(jnp.diagonal(cholesky_minus_identity(half + half.mT), 0, -2, -1)).sum(-1)

    def squared_norms(self, rows: Array) -> Array:
        """`row @ inverse(covariance) @ row`, for each row of a batch of matrices."""
        origin = jnp.zeros((), rows.dtype)
        return jax.vmap(lambda row: self.squared_distance(row, origin), -2, -1)(rows)


def _product_parts(subscripts: str, a: Array, b: Array, axis: int) -> tuple[Array, Array]:
    """A product over the last axis of `a` and `axis` of `b`, as an exact high part and a low part.

    The high parts have so few digits that no sum rounds (Ozaki et al., Numer. Algorithms 59, 2012).
    """
    digits = (jnp.finfo(a.dtype).nmant + 1 - math.ceil(math.log2(a.shape[-1]))) // 2

    def leading(x: Array, axis: int) -> Array:
        peak = jnp.abs(lax.stop_gradient(x)).max(axis, keepdims=True)
        unit = jnp.maximum(floor_pow2(peak) * 2.0 ** (1 - digits), jnp.finfo(x.dtype).tiny)
        return lax.stop_gradient(jnp.round(x / unit) * unit)

    a_high, b_high = leading(a, -1), leading(b, axis)
    a_parts, b_parts = jnp.concatenate([a_high, a - a_high], -1), [b - b_high, b]
    high = jnp.einsum(subscripts, a_high, b_high, precision="highest")
    low = jnp.einsum(subscripts, a_parts, jnp.concatenate(b_parts, axis), precision="highest")
    return high, low


def _matmul(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")


def _apply(matrix: Array, vectors: Array) -> Array:
    return jnp.einsum("...ij,...j->...i", matrix, vectors, precision="highest")
