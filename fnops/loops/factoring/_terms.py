"""A symbolic `A.T @ B`, which can be transposed and sliced without being multiplied out."""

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

# An axis belongs to the left factor, to the right one, or to both, like a product's batch axes.
LEFT, RIGHT, GROUP = "left", "right", "group"


class Unfactorable(Exception):
    """A gradient has no factored form. The message says why."""


class Axis(NamedTuple):
    side: str
    size: int


@dataclasses.dataclass(frozen=True)
class Factor:
    """A recipe for an array: `build` makes it from values of the graph."""

    sources: tuple[Value, ...]
    build: Callable[..., Array]

    def map(self, function: Callable[..., Array], *extra: Value) -> "Factor":
        """The recipe for `function(this array, *extra)`."""
        n = len(self.sources)
        return Factor((*self.sources, *extra), lambda *xs: function(self.build(*xs[:n]), *xs[n:]))

    def evaluate(self, env: Mapping[Value, Any]) -> Array:
        return self.build(*(replicate(jnp.asarray(env[value])) for value in self.sources))


@dataclasses.dataclass(frozen=True)
class Term:
    """`sum(outer(left[row], right[row]) for row in range(rows))`: one use of a weight.

    Attributes:
        kind: "product", "convolution" or "look-up". A look-up gives its one-hot left rows as ids.
        axes: The result's axes in row-major order, where the two sides may interleave. They need
            not match the shape of the gradient, so a reshape leaves a term unchanged.
        left: Reshapes to `(rows, *sizes of its axes)`, in the order of `axes`. So does `right`.
        precision: The matmul precision that the user's model asked for.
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

    def map_right(self, function: Callable[..., Array], *extra: Value) -> "Term":
        """This term with a function applied to its right factor, such as a scaling."""
        return dataclasses.replace(self, right=self.right.map(function, *extra))

    def swap_sides(self) -> "Term":
        """The same array, with the left factor as the right one and vice versa."""
        opposite = {LEFT: RIGHT, RIGHT: LEFT, GROUP: GROUP}
        axes = tuple(Axis(opposite[side], size) for side, size in self.axes)
        return dataclasses.replace(self, axes=axes, left=self.right, right=self.left)

    def transpose(self, shape: Sequence[int], permutation: Sequence[int]) -> "Term":
        """This term, seen as an array of `shape` and then transposed."""
        by_dimension = _split_by_dimension(self.axes, shape)
        axes, counter = list(itertools.chain(*by_dimension)), itertools.count()
        indices = [[next(counter) for _ in dimension] for dimension in by_dimension]
        order = [i for dimension in permutation for i in indices[dimension]]

        def transpose_factor(factor: Factor, side: str) -> Factor:
            factor_axes = [i for i, axis in enumerate(axes) if axis.side in (side, GROUP)]
            factor_order = [0, *(1 + factor_axes.index(i) for i in order if i in factor_axes)]
            if factor_order == sorted(factor_order):
                return factor
            if self.is_lookup and side == LEFT:
                raise Unfactorable("the axes that it looks up are transposed")
            sizes = self.rows, *(axes[i].size for i in factor_axes)
            return factor.map(lambda x: replicated_reshape(x, sizes).transpose(factor_order))

        left, right = transpose_factor(self.left, LEFT), transpose_factor(self.right, RIGHT)
        return dataclasses.replace(self, axes=tuple(axes[i] for i in order), left=left, right=right)

    def slice_in_dim(self, shape: Sequence[int], dimension: int, index: slice) -> "Term":
        """This term, seen as an array of `shape`, and sliced or reversed along one dimension."""
        by_dimension = _split_by_dimension(self.axes, shape)
        if not by_dimension[dimension]:  # The dimension has size 1.
            return self
        sliced, *others = by_dimension[dimension]
        if others or (self.is_lookup and sliced.side == LEFT):
            raise Unfactorable("it is cut or reversed across its factors, or along its ids")
        before = list(itertools.chain(*by_dimension[:dimension]))
        after = list(itertools.chain(*by_dimension[dimension + 1 :]))

        def slice_factor(factor: Factor, side: str) -> Factor:
            if sliced.side not in (side, GROUP):
                return factor
            leading = self.rows * side_size(before, side) * side_size(before, GROUP)
            return factor.map(lambda x: replicated_reshape(x, (leading, sliced.size, -1))[:, index])

        axes = *before, Axis(sliced.side, len(range(sliced.size)[index])), *after
        left, right = slice_factor(self.left, LEFT), slice_factor(self.right, RIGHT)
        return dataclasses.replace(self, axes=axes, left=left, right=right)


def coalesce(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    """The same layout in the fewest axes: neighbours of one side are merged."""
    runs = itertools.groupby((axis for axis in axes if axis.size != 1), lambda axis: axis.side)
    return tuple(Axis(side, math.prod(axis.size for axis in run)) for side, run in runs)


def side_size(axes: Sequence[Axis], side: str) -> int:
    """The number of entries in all the axes of one side."""
    return math.prod(axis.size for axis in axes if axis.side == side)


def _split_by_dimension(axes: Sequence[Axis], shape: Sequence[int]) -> list[list[Axis]]:
    """The axes that make up each dimension of `shape`. An axis that spans several is split."""
    pending, dimensions = list(coalesce(axes)), []
    for remaining in shape:
        dimensions.append([])
        while remaining > 1:
            side, size = pending.pop(0)
            part = min(size, remaining)
            if size % part or remaining % part:
                raise Unfactorable("a reshape mixes its two factors' axes before a transpose")
            dimensions[-1].append(Axis(side, part))
            if part < size:
                pending.insert(0, Axis(side, size // part))
            remaining //= part
    return dimensions
