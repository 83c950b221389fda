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


def format_paths(names: list[str], most: int = 40) -> str:
    """Paths, for an error message."""
    shown = ", ".join(map(repr, names[:most]))
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def describe_difference(tree: PyTree, template: PyTree) -> str:
    """How the structure of `tree` departs from that of `template`, for an error message."""
    own, wanted = set(paths(tree)), set(paths(template))
    sides = ("lacks", wanted - own), ("has the extra leaves", own - wanted)
    found = [f"{label} {format_paths(sorted(names))}" for label, names in sides if names]
    return " and ".join(found) or "has other containers"


def restructure_like(tree: PyTree, template: PyTree) -> PyTree:
    """The leaves of `tree` in the containers of `template` if the paths agree, and else `tree`."""
    structure = jax.tree.structure(template)
    if jax.tree.structure(tree) == structure:
        return tree
    own, wanted = paths(tree), paths(template)
    leaves = dict(zip(own, jax.tree.leaves(tree), strict=True))
    if sorted(own) != sorted(wanted) or len(leaves) < len(own):
        return tree
    return structure.unflatten(leaves[path] for path in wanted)
