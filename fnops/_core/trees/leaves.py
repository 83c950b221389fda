"""Checks on the leaves of a tree of parameters."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fnops._core.errors import ArgumentTypeError
from fnops._core.integers import as_real, overflows
from fnops._core.trees.paths import PyTree, paths


def numeric_leaf(name: str, path: str, leaf: Any) -> Any:
    """Checks that the leaf at `path` of the argument `name` is a number or an array of numbers."""
    if _is_numeric(leaf):
        return as_real(name, leaf)
    kind = f"an array of {leaf.dtype}" if hasattr(leaf, "dtype") else f"a {type(leaf).__name__}"
    raise ArgumentTypeError(
        f"`{name}` holds {kind} at {path!r}; pass only the trainable arrays, as from "
        "`eqx.filter(model, eqx.is_inexact_array)` or `nnx.state(model, nnx.Param)`"
    )


def numeric_tree(name: str, tree: PyTree) -> PyTree:
    """Applies `numeric_leaf` to every leaf of the argument `name`."""
    leaves, treedef = jax.tree.flatten(tree)
    if all(_is_numeric(leaf) and not overflows(leaf) for leaf in leaves):
        return tree
    pairs = zip(paths(tree), leaves, strict=True)
    return treedef.unflatten(numeric_leaf(name, path, leaf) for path, leaf in pairs)


def _is_numeric(leaf: Any) -> bool:
    if isinstance(leaf, Array | np.ndarray | np.generic):
        return jnp.issubdtype(leaf.dtype, jnp.number) or leaf.dtype == bool
    return isinstance(leaf, int | float | complex)
