"""Vector quantization."""

import functools
import math

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import below_limit
from fnops._core.dtypes import floating, widen, widen_alike
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.values import nan_unless
from fnops._sharding.explicit import replicate, replicate_axes, with_auto_axes
from fnops.modeling._search import is_finite_row, nearest_indices


def _quantize(x: Array, codebook: Array, straight_through: bool) -> tuple[Array, Array]:
    """`codebook[argmin(|x - codebook|)]`, and those indices. `_search.py` finds the `argmin`."""
    points, fixed_codes = lax.stop_gradient(widen_alike(x, codebook))
    rows = points.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    indices = nearest_indices(rows, fixed_codes).reshape(x.shape[:-1])
    # The codebook is widened so that a half-precision code's gradient is summed in float32.
    codes = jnp.take(widen(codebook), indices, 0, mode="clip")
    if straight_through:
        codes = lax.stop_gradient(codes) + (x - lax.stop_gradient(x)).astype(codes.dtype)

    valid_codebook = jnp.isfinite(fixed_codes).all(1).any() & ~jnp.isnan(fixed_codes).any()
    valid = is_finite_row(points) & valid_codebook
    message = "nearest_code: `x` must be finite, and `codebook` needs a finite code and no NaN"
    codes = nan_unless(valid[..., None], codes, message)
    return codes.astype(codebook.dtype), jnp.where(valid, indices, 0)


@op(static=("straight_through",))
def nearest_code(
    x: ArrayLike, codebook: ArrayLike, *, straight_through: bool = False
) -> tuple[Array, Array]:
    """`codebook[indices]` and `indices = argmin(|x - codebook|)`. Ties take the lowest index.

    The usual `|x|**2 - 2 x.c + |c|**2` picks wrong codes for data far from the origin. This costs
    about as much, and checks the rows that it cannot be sure of against their differences. No
    `(n, codes, d)` array is built. A vector that is not finite, or a NaN anywhere in the codebook,
    gives NaN and the index 0. An infinite code is never picked.

    Args:
        x: Vectors, of shape `(..., d)`.
        codebook: Of shape `(codes, d)`.
        straight_through: Whether the gradient goes unchanged to `x`, as in VQ-VAE (van den Oord et
            al., arXiv:1711.00937), rather than to the codebook. The value is the same, bit for bit.

    Returns:
        The codes, shaped as `x` and in the codebook's float dtype; and int32 indices, `(...)`.

    Examples:
        >>> codes, indices = fnops.nearest_code([[1e6 + 0.75], [0.0]], [[1e6], [1e6 + 1], [3.0]])
        >>> print(codes.tolist(), indices)
        [[1000001.0], [3.0]] [1 2]
    """
    x, codebook = floating("x", x), floating("codebook", codebook)
    if codebook.ndim != 2 or 0 in codebook.shape or x.shape[-1:] != codebook.shape[1:]:
        raise ArgumentError(
            f"`x` has shape {x.shape} and `codebook` {codebook.shape}; pass (..., d) and "
            "(codes, d), with at least one code and one feature"
        )
    below_limit("codebook.shape", codebook.shape)
    x, codebook = replicate_axes(x, x.ndim - 1), replicate(codebook)
    quantize = functools.partial(_quantize, straight_through=straight_through)
    return with_auto_axes(quantize, lambda x, _: (x, x[..., 0]), x, codebook)
