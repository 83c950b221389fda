"""Linear combinations of pytrees."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import as_list
from fnops._core.dtypes import common_dtype, inexact, real, widen_alike
from fnops._core.errors import ArgumentError
from fnops._core.op import op
from fnops._core.trees.leaves import numeric_tree
from fnops._core.trees.paths import PyTree, describe_difference, paths
from fnops._sharding.explicit import replicate_axes


def _as_trees(name: str, trees: Any) -> list[PyTree]:
    return numeric_tree(name, as_list(name, trees))


@op(prepare={"trees": _as_trees})
def add_n(trees: Sequence[PyTree]) -> PyTree:
    """The sum of at least one tree, leaf by leaf. All have one structure and the same shapes.

    Each leaf is accumulated in at least float32, and keeps its float dtype.

    Examples:
        >>> print(fnops.tree.add_n([{"w": 1.0}, {"w": 2.0}, {"w": 4.0}])["w"])
        7.0
    """
    return _linear_combination(None, trees)


@op(prepare={"trees": _as_trees})
def weighted_sum(weights: ArrayLike | Sequence[ArrayLike], trees: Sequence[PyTree]) -> PyTree:
    """`weights[0] * trees[0] + weights[1] * trees[1] + ...`, and otherwise as `add_n`.

    Examples:
        >>> print(fnops.tree.weighted_sum([0.75, 0.25], [{"w": 4.0}, {"w": 8.0}])["w"])
        5.0
    """
    weights = real("weights", weights)  # pyright: ignore[reportArgumentType]
    if weights.shape != (len(trees),):
        raise ArgumentError(
            f"`weights` has shape {weights.shape}; pass one number for each of {len(trees)} trees"
        )
    return _linear_combination(replicate_axes(weights, 0), trees)


def _linear_combination(weights: Array | None, trees: Sequence[PyTree]) -> PyTree:
    """Sums the trees, each times its weight if there are weights."""
    first, treedef = trees[0], jax.tree.structure(trees[0])
    for i, tree in enumerate(trees):
        if jax.tree.structure(tree) != treedef:
            raise ArgumentError(
                f"`trees[{i}]` {describe_difference(tree, first)}; pass the structure of `trees[0]`"
            )

    def combine(path: str, *leaves: Array) -> Array:
        arrays = [inexact("trees", leaf) for leaf in leaves]
        if len({x.shape for x in arrays}) > 1:
            raise ArgumentError(
                f"`trees` have the shapes {[x.shape for x in arrays]} at {path!r}; pass equal ones"
            )
        terms = widen_alike(*arrays)
        if weights is not None:
            terms = [weights[i].astype(x.dtype) * x for i, x in enumerate(terms)]
        return functools.reduce(jnp.add, terms).astype(common_dtype(*arrays))

    return treedef.unflatten(map(combine, paths(first), *map(jax.tree.leaves, trees)))
