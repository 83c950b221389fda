"""Rescaling factors by powers of two, so that their Gram matrices stay in range."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.dtypes import widen
from fnops._core.values import masked
from fnops._special.magnitudes import pow2_scale
from fnops.loops.factoring._factors import Rows

# Only a row of zeros can reach this. Such a row adds nothing, but has derivatives.
_MAX_COEFFICIENT = 2.0**50


class Rescaled(NamedTuple):
    """One weight's factors, with rows that are finite and of a size near 1.

    Attributes:
        scale: Per example, a constant by which all coefficients are still to be multiplied.
        nonfinite: Per example, 0, or inf or NaN if one of its rows was not finite.
    """

    parts: list[Rows]
    scale: Array
    nonfinite: Array


@jax.jit
def rescale(factors: Sequence[tuple[Array, Array]]) -> Rescaled:
    """Moves each row's size into its coefficient, and each example's largest one into `scale`."""
    parts, max_coefficients, nonfinite = [], [], []
    for left, right in factors:
        right, right_l1, coefficients = _rescale_rows(widen(right))
        left_l1 = 1
        if left.ndim == right.ndim:  # A look-up's ids need no rescaling.
            left, left_l1, left_coefficients = _rescale_rows(widen(left))
            coefficients *= left_coefficients
        l1 = left_l1 * right_l1
        nonfinite.append(jnp.sum(masked(~(l1 < jnp.inf), l1), (1, 2)))
        max_coefficients.append(jnp.max(masked((l1 > 0) & (l1 < jnp.inf), coefficients), (1, 2)))
        parts.append(Rows(left, right, coefficients))
    inverse_scale = pow2_scale(functools.reduce(jnp.maximum, max_coefficients))[:, None, None]
    parts = [
        rows._replace(coefficients=jnp.minimum(rows.coefficients * inverse_scale, _MAX_COEFFICIENT))
        for rows in parts
    ]
    return Rescaled(parts, 1 / inverse_scale[:, 0, 0], functools.reduce(jnp.add, nonfinite))


def _rescale_rows(x: Array) -> tuple[Array, Array, Array]:
    """The rescaled rows, their L1 norms before, and the coefficients that undo the rescaling."""
    l1 = jnp.sum(jnp.abs(lax.stop_gradient(x)), -1)
    scale = pow2_scale(l1)
    return masked(l1[..., None] < jnp.inf, x * scale[..., None]), l1, 1 / scale
