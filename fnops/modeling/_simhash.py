"""A matrix as random projections and their signs."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import checked_count
from fnops._core.dtypes import floating, widen
from fnops._core.errors import ArgumentError
from fnops._core.keys import checked_key
from fnops._core.op import op
from fnops._sharding.explicit import replicate_axes
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_norm import l2_norm, scaled_norm


def _signs_and_scales(matrix: Array, r: Array) -> tuple[Array, Array]:
    """`S = sign(R.T @ matrix)`, and `d = |matrix| / |R @ S|` with a norm for each column."""
    # Each column is scaled to near 1 first, so that neither its norm nor its projections overflow.
    norm = scaled_norm([matrix], Reduction((0,)))
    projections = jnp.matmul(r.T, lax.stop_gradient(matrix * norm.scale), precision="highest")
    s = jnp.where(projections < 0, -1, 1).astype(matrix.dtype)
    product_norm = l2_norm(jnp.matmul(r, s, precision="highest"), (0,))
    return s, norm.scaled[0] * safe_reciprocal(product_norm) / norm.scale[0]


@op(static=("inner_dimension",), prepare={"key": lambda _, key: checked_key(key)})
def simhash_decompose(
    matrix: ArrayLike, inner_dimension: int, *, key: Array
) -> tuple[Array, Array, Array]:
    """`R`, `S` and `d` for which `R @ S * d` approximates `matrix`, and has its column norms.

    `R` is standard normal, and `S = sign(R.T @ matrix)` with 0 as +1. Each column so takes
    `inner_dimension` bits and one number, since `key` gives `R` again. A column's expected squared
    error, relative to its norm, falls as about `pi / 2 * rows / inner_dimension`. Only `d` has a
    gradient.

    Args:
        matrix: Of shape `(rows, columns)`.
        inner_dimension: The number of projections.
        key: Draws `R`.

    Returns:
        Arrays of the shapes `(rows, inner_dimension)`, `(inner_dimension, columns)` and
        `(columns,)`, in the matrix's float dtype.

    Examples:
        >>> r, s, d = fnops.simhash_decompose([[3.0], [4.0]], 10_000, key=jax.random.key(0))
        >>> print(r.shape, s.shape, (r @ s * d[None]).round().tolist())
        (2, 10000) (10000, 1) [[3.0], [4.0]]
    """
    matrix = floating("matrix", matrix)
    if matrix.ndim != 2:
        raise ArgumentError(
            f"`matrix` has shape {matrix.shape}; pass (rows, columns), and `vmap` over any batch"
        )
    inner_dimension = checked_count("inner_dimension", inner_dimension, 1)
    wide = replicate_axes(widen(matrix), 0)
    # `R` is drawn alike for every dtype, and is rounded before `S` and `d` are fitted to it.
    r = jax.random.normal(key, (matrix.shape[0], inner_dimension), jnp.float32).astype(matrix.dtype)
    s, d = _signs_and_scales(wide, r.astype(wide.dtype))
    return r, s.astype(matrix.dtype), d.astype(matrix.dtype)
