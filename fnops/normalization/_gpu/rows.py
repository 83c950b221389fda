"""Layer and RMS norm over the last axes, in the form that XLA makes one kernel of.

XLA keeps a row on the chip through several sums if each result has a single use, and meets only
simple arithmetic on its way back to the row. A select on it, or a second reader, breaks that up.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._compat.checkify_effect import check_under_checkify
from fnops._core.dtypes import widen
from fnops.normalization._affine import plus, times
from fnops.normalization._standardize import inverse_std, overflow_message


def suits(x: Array, axes: tuple[int, ...]) -> bool:
    """Whether the axes are the last ones, and can be merged without moving data."""
    if not axes or 0 in x.shape or axes != tuple(range(axes[0], x.ndim)):
        return False
    return len(axes) == 1 or jax.typeof(x).sharding.mesh.empty


def in_one_kernel(
    name: str,
    x: Array,
    axes: tuple[int, ...],
    scale: Array | None,
    bias: Array | None,
    eps: ArrayLike,
    centred: bool,
) -> Array:
    """The value alone: the derivative of this form would move twice the bytes that are needed."""
    rows = lax.collapse(widen(x), axes[0])
    if centred:
        rows -= rows.mean(-1, keepdims=True)
        rows -= rows.mean(-1, keepdims=True)  # What rounding left of a mean far from the origin.
    variance = jnp.mean(rows * rows, -1, keepdims=True)
    # The remainder is the variance itself, or NaN if that has overflowed.
    gain = inverse_std(name, lax.rem(variance, jnp.finfo(variance.dtype).max), eps)
    y = plus(times((rows * gain).reshape(x.shape), scale), bias).astype(x.dtype)
    # `checkify` sees this use of the variance, and XLA folds it away.
    always = (
        check_under_checkify(variance != jnp.inf, overflow_message(name, variance)).all() | True
    )
    return lax.select(always, y, jnp.zeros_like(y))
