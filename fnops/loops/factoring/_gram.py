"""The ghost norm: `|A.T @ B|² = sum((A @ A.T) * (B @ B.T))`, a sum over pairs of rows."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.dtypes import widen
from fnops.loops.factoring._factors import Rows


class GramBlock(NamedTuple):
    """The pairs of a row of one part with a row of another, as (example, group, row, row)."""

    left: Array  # A block of `A @ A.T`.
    right: Array  # A block of `B @ B.T`.
    summands: Array  # What each pair adds to the squared norm.
    is_diagonal: bool  # Whether the two parts are the same.

    @property
    def magnitudes(self) -> Array:
        """What rounding errors are relative to.

        Pairs of different rows count less, because their errors mostly average out.
        """
        eye = jnp.eye(*self.summands.shape[2:], dtype=bool)[None, None] & self.is_diagonal
        return jnp.abs(self.summands) * jnp.where(eye, 1, 1 / 16).astype(self.summands.dtype)


def gram_blocks(parts: Sequence[Rows], einsum: Callable[..., Array]) -> Iterator[GramBlock]:
    """The blocks on and above the diagonal. Those above it count twice."""

    def gram(a: Array, b: Array) -> Array:
        if a.shape[2] == b.shape[2] == 1:
            return jnp.sum(widen(a) * widen(b), -1, keepdims=True)
        return einsum("bgti,bgsi->bgts", a, b)

    for a, b in itertools.combinations_with_replacement(parts, 2):
        if not a.is_lookup:
            left = gram(a.left, b.left)
        elif b.is_lookup:  # Two one-hot rows have the product 1 if their ids are equal.
            left = (a.left[..., :, None] == b.left[..., None, :]).astype(a.coefficients.dtype)
        else:  # A one-hot row picks one entry of a dense row.
            left = widen(jnp.take_along_axis(b.left, a.left[..., None, :], -1, mode="clip").mT)
        right = gram(a.right, b.right)
        summands = (left * right) * a.coefficients[..., :, None] * b.coefficients[..., None, :]
        yield GramBlock(left, right, summands if a is b else 2 * summands, a is b)


@jax.jit
def squared_norms(parts: Sequence[Rows]) -> tuple[Array, Array]:
    """Each example's squared norm for one weight, and the total magnitude of its summands."""
    blocks = list(gram_blocks(parts, functools.partial(jnp.einsum, precision="highest")))
    squares = (jnp.sum(block.summands, (1, 2, 3)) for block in blocks)
    magnitudes = (jnp.sum(block.magnitudes, (1, 2, 3)) for block in blocks)
    return functools.reduce(jnp.add, squares), functools.reduce(jnp.add, magnitudes)
