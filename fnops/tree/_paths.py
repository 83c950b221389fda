"""Readable names for the leaves of a pytree."""

from typing import Any

import jax
from jax.tree_util import GetAttrKey

PyTree = Any

_FLAX_BOXES = ("Variable", "AxisMetadata")  # Of NNX and of linen.


def paths(tree: PyTree) -> list[str]:
    """The name of each leaf, in leaf order.

    A name joins dict keys, indices and attribute names with `/`. The trailing `.value` of a flax
    variable is dropped, but any other attribute or key called `value` stays.

    Examples:
        >>> fnops.tree.paths({"encoder": [{"kernel": 1.0, "bias": 0.0}]})
        ['encoder/0/bias', 'encoder/0/kernel']
    """
    names = []
    for outer, node in jax.tree.leaves_with_path(tree, is_leaf=_is_flax_box):
        for inner, _ in jax.tree.leaves_with_path(node):
            keys = outer + (inner[1:] if inner[:1] == (GetAttrKey("value"),) else inner)
            names.append(jax.tree_util.keystr(keys, simple=True, separator="/"))
    return names


def listing(names: list[str], most: int = 40) -> str:
    """Paths, for an error message."""
    shown = ", ".join(map(repr, names[:most]))
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def _is_flax_box(node: Any) -> bool:
    # By name, because flax is not a dependency.
    return any(
        base.__name__ in _FLAX_BOXES and base.__module__.startswith("flax.")
        for base in type(node).__mro__
    )
