"""Layer and RMS norm over the last axes, in a form that XLA compiles to one kernel.

XLA keeps a row on the chip through several sums, on two conditions. Each sum must have a single
reader, and it must meet only simple arithmetic on its way back to the row. A select on it, or a
second reader, splits the kernel.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._compat.checkify_effect import check_under_checkify
from fnops._core.dtypes import widen
from fnops._special.moments.axes import MomentAxes
from fnops.normalization._inverse_std import overflow_message, rsqrt_with_eps
from fnops.normalization._params import Params, plus, times


def is_supported(x: Array, over: MomentAxes) -> bool:
    """Whether the mean is a plain one over the last axes, which merge without moving data."""
    axes = over.axes
    if over.where is not None or over.axis_name is not None:
        return False
    if not axes or 0 in x.shape or axes != tuple(range(axes[0], x.ndim)):
        return False
    return len(axes) == 1 or jax.typeof(x).sharding.mesh.empty


def standardize_rows(
    name: str, x: Array, params: Params, *, first_axis: int, center: bool
) -> Array:
    """For the value alone. The derivative of this form would move twice the bytes it needs to."""
    rows = lax.collapse(widen(x), first_axis)
    if center:
        rows -= rows.mean(-1, keepdims=True)
        rows -= rows.mean(-1, keepdims=True)  # This removes the rounding error of the first mean.
    variance = jnp.mean(rows * rows, -1, keepdims=True)
    # The remainder is the variance itself, or NaN if that has overflowed. It needs no select.
    inv_std = rsqrt_with_eps(name, lax.rem(variance, jnp.finfo(variance.dtype).max), params.eps)
    y = plus(times((rows * inv_std).reshape(x.shape), params.scale), params.bias).astype(x.dtype)
    # `checkify` sees this second use of the variance, but XLA folds it away.
    in_range = check_under_checkify(variance != jnp.inf, overflow_message(name, variance))
    return lax.select(in_range.all() | True, y, jnp.zeros_like(y))
