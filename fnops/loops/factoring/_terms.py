"""An array as a sum over rows of outer products, and how that survives a change of layout."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from fnops._compat.vmap_reshape import replicated_reshape
from fnops._sharding.explicit import replicate
from fnops.loops.factoring._graph import Value

LEFT, RIGHT, BOTH = "left", "right", "both"


class Unfactorable(Exception):
    """A gradient has no factored form. The message says why."""


class Axis(NamedTuple):
    side: str  # The factor that has this axis. A product's batch axes are in both.
    size: int


@dataclasses.dataclass(frozen=True)
class Factor:
    """An array that `build` makes from values of the graph."""

    sources: tuple[Value, ...]
    build: Callable[..., Array]

    def then(self, change: Callable[..., Array], *more: Value) -> "Factor":
        """This factor after `change(it, *more)`."""
        n = len(self.sources)
        return Factor((*self.sources, *more), lambda *xs: change(self.build(*xs[:n]), *xs[n:]))

    def of(self, known: Mapping[Value, Any]) -> Array:
        return self.build(*(replicate(jnp.asarray(known[value])) for value in self.sources))


@dataclasses.dataclass(frozen=True)
class Term:
    """`sum(outer(left[row], right[row]) for row in range(rows))`, with its axes interleaved.

    Attributes:
        kind: The pattern it came from. A "look-up" has one-hot rows on the left, given as ids.
        axes: In row-major order. They need not be the array's own, so a reshape changes nothing.
        left: Reshapes to `(rows, *sizes of its axes)`, in that order, like `right`.
        precision: That which the user asked of the product.
    """

    kind: str
    rows: int
    axes: tuple[Axis, ...]
    left: Factor
    right: Factor
    precision: Any = None

    @property
    def is_lookup(self) -> bool:
        return self.kind == "look-up"

    def swapped(self) -> "Term":
        """The same array, with the factors' names exchanged."""
        other = {LEFT: RIGHT, RIGHT: LEFT, BOTH: BOTH}
        axes = tuple(Axis(other[side], size) for side, size in self.axes)
        return dataclasses.replace(self, axes=axes, left=self.right, right=self.left)

    def transposed(self, shape: Sequence[int], permutation: Sequence[int]) -> "Term":
        """This term, seen as an array of `shape` and then transposed."""
        groups = _by_dimension(self.axes, shape)
        axes, index = [axis for group in groups for axis in group], itertools.count()
        places = [[next(index) for _ in group] for group in groups]
        order = [place for dimension in permutation for place in places[dimension]]

        def moved(factor: Factor, side: str) -> Factor:
            own = [i for i, axis in enumerate(axes) if axis.side in (side, BOTH)]
            moves = [0, *(1 + own.index(i) for i in order if i in own)]
            if moves == sorted(moves):
                return factor
            if self.is_lookup and side == LEFT:
                raise Unfactorable("the axes that it looks up are transposed")
            sizes = self.rows, *(axes[i].size for i in own)
            return factor.then(lambda x: replicated_reshape(x, sizes).transpose(moves))

        left, right = moved(self.left, LEFT), moved(self.right, RIGHT)
        return dataclasses.replace(self, axes=tuple(axes[i] for i in order), left=left, right=right)

    def indexed(self, shape: Sequence[int], dimension: int, index: slice) -> "Term":
        """This term, seen as an array of `shape`, and sliced or reversed along one dimension."""
        groups = _by_dimension(self.axes, shape)
        if not groups[dimension]:
            return self
        (side, size), *others = groups[dimension]
        if others or (self.is_lookup and side == LEFT):
            raise Unfactorable("it is cut or reversed across its factors, or along its ids")
        before, after = (
            [a for g in part for a in g] for part in (groups[:dimension], groups[dimension + 1 :])
        )

        def cut(factor: Factor, own: str) -> Factor:
            leading = self.rows * width(before, own) * width(before, BOTH)
            return (
                factor.then(lambda x: replicated_reshape(x, (leading, size, -1))[:, index])
                if side in (own, BOTH)
                else factor
            )

        axes = *before, Axis(side, len(range(size)[index])), *after
        return dataclasses.replace(
            self, axes=axes, left=cut(self.left, LEFT), right=cut(self.right, RIGHT)
        )


def merged(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    """The same layout in the fewest axes."""
    runs = itertools.groupby((axis for axis in axes if axis.size != 1), lambda axis: axis.side)
    return tuple(Axis(side, math.prod(axis.size for axis in run)) for side, run in runs)


def width(axes: Sequence[Axis], side: str) -> int:
    return math.prod(axis.size for axis in axes if axis.side == side)


def _by_dimension(axes: Sequence[Axis], shape: Sequence[int]) -> list[list[Axis]]:
    """The axes that make up each dimension, split where one spans several."""
    pending, groups = list(merged(axes)), []
    for remaining in shape:
        groups.append([])
        while remaining > 1:
            side, size = pending.pop(0)
            part = min(size, remaining)
            if size % part or remaining % part:
                raise Unfactorable("a reshape mixes its two factors' axes before a transpose")
            groups[-1].append(Axis(side, part))
            pending[:0] = [Axis(side, size // part)] if part < size else []
            remaining //= part
    return groups
