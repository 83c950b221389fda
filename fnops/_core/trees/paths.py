"""Readable names for the leaves of a pytree."""

from typing import Any

import jax
from jax.tree_util import GetAttrKey

from fnops._core.trees.boxes import is_flax_box

PyTree = Any


def paths(tree: PyTree) -> list[str]:
    """The name of each leaf, in leaf order.

    A name joins dict keys, indices and attribute names with `/`. The trailing `.value` of a flax
    variable is dropped, but any other attribute or key called `value` stays.

    Examples:
        >>> fnops.tree.paths({"encoder": [{"kernel": 1.0, "bias": 0.0}]})
        ['encoder/0/bias', 'encoder/0/kernel']
    """
    names = []
    for outer, node in jax.tree.leaves_with_path(tree, is_leaf=is_flax_box):
        for inner, _ in jax.tree.leaves_with_path(node):
            keys = outer + (inner[1:] if inner[:1] == (GetAttrKey("value"),) else inner)
            names.append(jax.tree_util.keystr(keys, simple=True, separator="/"))
    return names


def format_paths(names: list[str], max_shown: int = 40) -> str:
    """Lists paths for an error message."""
    shown = ", ".join(map(repr, names[:max_shown]))
    return f"{shown} and {len(names) - max_shown} more" if len(names) > max_shown else shown


def describe_difference(tree: PyTree, template: PyTree) -> str:
    """Says how the structure of `tree` differs from that of `template`, for an error message."""
    actual, expected = set(paths(tree)), set(paths(template))
    differences = ("lacks", expected - actual), ("has the extra leaves", actual - expected)
    phrases = [f"{verb} {format_paths(sorted(names))}" for verb, names in differences if names]
    return " and ".join(phrases) or "has other containers"


def restructure_like(tree: PyTree, template: PyTree) -> PyTree:
    """Moves the leaves of `tree` into the containers of `template`, matching them by path.

    If the paths differ or are not unique, `tree` is returned as it is.
    """
    treedef = jax.tree.structure(template)
    if jax.tree.structure(tree) == treedef:
        return tree
    actual, expected = paths(tree), paths(template)
    leaf_at = dict(zip(actual, jax.tree.leaves(tree), strict=True))
    if sorted(actual) != sorted(expected) or len(leaf_at) < len(actual):
        return tree
    return treedef.unflatten(leaf_at[path] for path in expected)
