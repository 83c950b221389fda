"""Arithmetic on one weight's factors, for a batch of examples.

Example `b` has the gradient `sum(weights[b, g, t] * outer(left[b, g, t], right[b, g, t]) for t)`
in each group `g`. The square of its norm is a sum over pairs of rows, which needs only the two
Gram matrices (Goodfellow, arXiv:1510.01799, for one row; Li et al., arXiv:2110.05679, for many).
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.dtypes import widen
from fnops._core.values import masked
from fnops._special.magnitudes import pow2_scale


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Factored:
    """One weight's gradients, as the model gave their factors."""

    parts: list[tuple[Array, Array]]  # Left and right: of any look-ups, then of any other uses.
    lefts: int = dataclasses.field(metadata={"static": True})  # The size of the left side.
    precision: Any = dataclasses.field(metadata={"static": True})  # That which the user asked for.

    @property
    def rows(self) -> list["Rows"]:
        return [Rows(*pair, widen(jnp.ones_like(pair[1][..., 0]))) for pair in self.parts]


class Rows(NamedTuple):
    """Rows of one kind. The leading axes of all are (example, group, row)."""

    left: Array  # For look-ups, the ids.
    right: Array
    weights: Array

    @property
    def is_lookup(self) -> bool:
        return self.left.ndim < self.right.ndim


class Balanced(NamedTuple):
    """Factors whose rows are finite and of size near 1, so that no square overflows."""

    parts: list[Rows]
    scale: Array  # Per example, a constant by which all weights are to be multiplied.
    flaw: Array  # Per example, 0, or not finite if a row was not.


@jax.jit
def balanced(parts: Sequence[tuple[Array, Array]]) -> Balanced:
    """From pairs of left and right factors."""
    results, peaks, flaws = [], [], []
    for left, right in parts:
        right, right_size, weights = _near_one(widen(right))
        left_size = 1
        if left.ndim == right.ndim:
            left, left_size, left_weights = _near_one(widen(left))
            weights *= left_weights
        size = left_size * right_size
        flaws.append(jnp.sum(masked(~(size < jnp.inf), size), (1, 2)))
        peaks.append(jnp.max(masked((size > 0) & (size < jnp.inf), weights), (1, 2)))
        results.append(Rows(left, right, weights))
    peak = functools.reduce(jnp.maximum, peaks)
    shrink = pow2_scale(peak)[:, None, None]
    # Only a row of zeros can reach this limit. It adds nothing, but has derivatives.
    results = [
        rows._replace(weights=jnp.minimum(rows.weights * shrink, 2.0**50)) for rows in results
    ]
    return Balanced(results, 1 / shrink[:, 0, 0], functools.reduce(jnp.add, flaws))


def _near_one(x: Array) -> tuple[Array, Array, Array]:
    """The rows rescaled, their sizes, and what undoes the rescaling."""
    size = jnp.sum(jnp.abs(lax.stop_gradient(x)), -1)
    shrink = pow2_scale(size)
    return masked(size[..., None] < jnp.inf, x * shrink[..., None]), size, 1 / shrink


@jax.jit
def squared_norms(parts: Sequence[Rows]) -> tuple[Array, Array]:
    """Per example, that of the sum of all rows, and the size of the terms that make it up."""
    blocks = list(pair_blocks(parts, functools.partial(jnp.einsum, precision="highest")))
    totals = (jnp.sum(block.pairs, (1, 2, 3)) for block in blocks)
    sizes = (jnp.sum(block.sizes, (1, 2, 3)) for block in blocks)
    return functools.reduce(jnp.add, totals), functools.reduce(jnp.add, sizes)


class PairBlock(NamedTuple):
    """The pairs of a row of one part with a row of another, as (example, group, row, row)."""

    lefts: Array
    rights: Array
    pairs: Array  # The terms of the squared norm.
    is_diagonal: bool

    @property
    def sizes(self) -> Array:
        """What rounding errors are relative to. Those of unlike rows mostly average out."""
        eye = jnp.eye(*self.pairs.shape[2:], dtype=bool)[None, None] & self.is_diagonal
        return jnp.abs(self.pairs) * jnp.where(eye, 1, 1 / 16).astype(self.pairs.dtype)


def pair_blocks(parts: Sequence[Rows], einsum: Callable[..., Array]) -> Iterator[PairBlock]:
    def gram(a: Array, b: Array) -> Array:
        if a.shape[2] == b.shape[2] == 1:
            return jnp.sum(widen(a) * widen(b), -1, keepdims=True)
        return einsum("bgti,bgsi->bgts", a, b)

    for a, b in itertools.combinations_with_replacement(parts, 2):
        if not a.is_lookup:
            lefts = gram(a.left, b.left)
        elif b.is_lookup:
            lefts = (a.left[..., :, None] == b.left[..., None, :]).astype(a.weights.dtype)
        else:
            lefts = widen(jnp.take_along_axis(b.left, a.left[..., None, :], -1, mode="clip").mT)
        rights = gram(a.right, b.right)
        pairs = (lefts * rights) * a.weights[..., :, None] * b.weights[..., None, :]
        yield PairBlock(lefts, rights, pairs if a is b else 2 * pairs, a is b)
