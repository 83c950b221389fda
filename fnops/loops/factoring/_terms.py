"""A symbolic `A.T @ B`, which can be transposed and sliced without being multiplied out."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fnops._compat.vmap_reshape import replicated_reshape
from fnops._core.dtypes import widen_alike
from fnops._sharding.explicit import replicate_in_context
from fnops.loops.graph._values import Value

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

    def reshape(self, *shape: int) -> "Factor":
        return self.map(lambda x: replicated_reshape(x, shape))

    def evaluate(self, env: Mapping[Value, Any]) -> Array:
        return self.build(
            *(replicate_in_context(jnp.asarray(env[value])) for value in self.sources)
        )


@dataclasses.dataclass(frozen=True)
class Term:
    """`sum(outer(left[row], right[row]) for row in range(rows))`: one use of a weight.

    Attributes:
        kind: "product", "convolution" or "look-up". A look-up gives its one-hot left rows as ids.
        axes: The result's axes in row-major order, where the two sides may interleave. They need
            not match the shape of the gradient, so a reshape leaves a term unchanged.
        left: Reshapes to `(rows, *sizes of its axes)`, in the order of `axes`. So does `right`.
        precision: The matmul precision that the user's model asked for.
        beats_jaxpr: Whether multiplying its factors out is much cheaper than the way in which the
            jaxpr computes it for each example.
    """

    kind: str
    rows: int
    axes: tuple[Axis, ...]
    left: Factor
    right: Factor
    precision: Any = None
    beats_jaxpr: bool = False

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
        by_dimension = split_by_dimension(self.axes, shape)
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
        kept = range(shape[dimension])[index]
        if kept == range(shape[dimension]):
            return self
        return self.resize(shape, dimension, len(kept), lambda f: f.map(lambda x: x[:, index]))

    def pad(self, shape: Sequence[int], config: Sequence[tuple[int, int, int]]) -> "Term":
        """This term, seen as an array of `shape`, and padded with zeros as by `lax.pad`."""
        term, shape = self, list(shape)
        for dimension, (low, high, interior) in enumerate(config):
            if not (low or high or interior):
                continue

            def pad(x: Array, padding: tuple = (low, high, interior)) -> Array:
                return lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), padding, (0, 0, 0)])

            size = int(low + high + shape[dimension] + interior * (shape[dimension] - 1))
            term = term.resize(shape, dimension, size, lambda factor, pad=pad: factor.map(pad))
            shape[dimension] = size
        return term

    def resize(
        self, shape: Sequence[int], dimension: int, size: int, change: Callable[[Factor], Factor]
    ) -> "Term":
        """This term, seen as an array of `shape`, with the length `size` along one dimension.

        `change` gets each factor that has this dimension, as axis 1 of three, and resizes it.
        """
        before, axis, after = self.around(shape, dimension)

        def resize_factor(factor: Factor, side: str) -> Factor:
            if axis.side not in (side, GROUP):
                return factor
            leading = self.rows * side_size(before, side) * side_size(before, GROUP)
            return change(factor.reshape(leading, axis.size, -1))

        left, right = resize_factor(self.left, LEFT), resize_factor(self.right, RIGHT)
        axes = *before, Axis(axis.side, size), *after
        return dataclasses.replace(self, axes=axes, left=left, right=right)

    def around(self, shape: Sequence[int], dimension: int) -> tuple[list[Axis], Axis, list[Axis]]:
        """The axes before one dimension of `shape`, the one that it must be, and those after it."""
        by_dimension = split_by_dimension(self.axes, shape)
        axis, *others = by_dimension[dimension] or [Axis(RIGHT, 1)]
        if others or (self.is_lookup and axis.side == LEFT):
            raise Unfactorable("it is cut or reversed across its factors, or along its ids")
        before, after = by_dimension[:dimension], by_dimension[dimension + 1 :]
        return list(itertools.chain(*before)), axis, list(itertools.chain(*after))


# Finds the terms of a value. A rule gets it, to read its operands with.
TermsOf = Callable[[Value], list[Term]]


def widen_exactly(*arrays: Array) -> list[Array]:
    """`widen_alike`, such that each factor has the values that its own dtype can hold.

    XLA may skip a rounding to bfloat16 if the result is widened again. A norm would then be that of
    other factors than those which are stored for the sum.
    """
    return [
        wide
        if wide.dtype == x.dtype or not jnp.issubdtype(x.dtype, jnp.floating)
        else lax.reduce_precision(wide, 8, jnp.finfo(x.dtype).nmant)
        for x, wide in zip(arrays, widen_alike(*arrays), strict=True)
    ]


def coalesce(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    """The same layout in the fewest axes: neighbours of one side are merged."""
    runs = itertools.groupby((axis for axis in axes if axis.size != 1), lambda axis: axis.side)
    return tuple(Axis(side, math.prod(axis.size for axis in run)) for side, run in runs)


def side_size(axes: Sequence[Axis], side: str) -> int:
    """The number of entries in all the axes of one side."""
    return math.prod(axis.size for axis in axes if axis.side == side)


def split_by_dimension(axes: Sequence[Axis], shape: Sequence[int]) -> list[list[Axis]]:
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
