"""Norms for the examples whose rows nearly cancel, such as the two halves of a siamese network.

The sum over pairs of rows has an error relative to the rows' own squares. Where it is much smaller
than those, the example's gradient is multiplied out instead, one example at a time.
"""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.chunking.selected import map_selected
from fnops._core.dtypes import widen_alike
from fnops._special.squares import safe_sqrt
from fnops.loops.factoring._multiplied import each_gradient
from fnops.loops.factoring._rows import Balanced, Rows, squared_norms

_CANCELLED = 2**-8  # A square below this share of its terms' size has lost too many digits.
_ROUNDINGS = 4  # Of each row: its weight's, its product's and its sum's, here and in the norm.


def factored_norms(
    factors: Sequence[Balanced], lefts: Sequence[int]
) -> tuple[list[Array], list[Array]]:
    """For each weight, the norm per example. `lefts` has the size of each one's left side.

    Also, if any weight's rows can cancel, how far rounding may take the product of the factors.
    """
    sums = [squared_norms(f.parts) for f in factors]
    squares, errors = [total for total, _ in sums], []
    several = [i for i, f in enumerate(factors) if sum(r.weights.shape[2] for r in f.parts) > 1]
    if several and squares[0].shape != (0,):
        constants = lax.stop_gradient([(factors[i], *sums[i]) for i in several])
        doubtful, error = _cancellation(constants)
        errors.append(error)
        exact = _one_by_one([f for f, *_ in constants], [lefts[i] for i in several], doubtful)
        for i, square in zip(several, exact, strict=True):
            square += squares[i] - lax.stop_gradient(squares[i])
            squares[i] = jnp.where(doubtful, square, squares[i])
    pairs = zip(factors, squares, strict=True)
    norms = [f.scale * safe_sqrt(jnp.maximum(square, 0)) + f.flaw for f, square in pairs]
    return norms, errors


def _cancellation(weights: Sequence[tuple[Balanced, Array, Array]]) -> tuple[Array, Array]:
    """Over all these weights, which examples' squares cannot be trusted, and a product's error."""
    scales = [jnp.where(size > 0, f.scale, 0) for f, _, size in weights]
    info = jnp.finfo(scales[0].dtype)
    scales = widen_alike(*scales)
    top = jnp.maximum(functools.reduce(jnp.maximum, scales), float(info.tiny))
    terms = (
        (scale / top)[:, None] ** 2 * jnp.stack(sums, 1).astype(top.dtype)
        for scale, (_, *sums) in zip(scales, weights, strict=True)
    )
    total, size = functools.reduce(jnp.add, terms).T
    return total < _CANCELLED * size, top * (_ROUNDINGS * float(info.eps) * jnp.sqrt(size))


def _one_by_one(factors: Sequence[Balanced], lefts: Sequence[int], wanted: Array) -> list[Array]:
    """The squares for the `wanted` examples. Any other example costs nothing."""

    def squares(weights: list[list[Rows]]) -> list[Array]:
        pairs = zip(weights, lefts, strict=True)
        gradients = (each_gradient(parts, size, "highest") for parts, size in pairs)
        return [jnp.sum(g * g, (1, 2, 3)) for g in gradients]

    zeros = [jnp.zeros_like(f.scale) for f in factors]
    return map_selected(squares, [f.parts for f in factors], wanted, zeros)
