"""Sums of sequences of arrays."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import as_arrays, scalar
from fnops._core.dtypes import real, widen_alike
from fnops._core.errors import ArgumentError
from fnops._core.op import op


@op(prepare={"parts": as_arrays})
def safe_sum(parts: Sequence[ArrayLike], *, alt_value: ArrayLike = -jnp.inf) -> Array:
    """The elementwise sum of `parts`, with `alt_value` and gradient 0 where that is not finite.

    With the default, a Metropolis step whose energies are NaN or infinite is always rejected.

    Args:
        parts: At least one array. All have one shape, or are scalars.
        alt_value: A scalar.

    Returns:
        The sum, in at least float32.

    Examples:
        >>> print(fnops.safe_sum([[1.0, jnp.inf], [2.0, -jnp.inf]]))
        [  3. -inf]
    """
    arrays = widen_alike(*(real("parts", part) for part in parts))
    if len({x.shape for x in arrays} - {()}) > 1:
        raise ArgumentError(
            f"`parts` have the shapes {[x.shape for x in arrays]}; pass one shape, or scalars"
        )
    total = functools.reduce(jnp.add, arrays)
    return jnp.where(jnp.isfinite(total), total, scalar("alt_value", alt_value, total.dtype))
