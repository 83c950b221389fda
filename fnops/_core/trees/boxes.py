"""The boxes in which flax keeps an array with its metadata."""

from typing import Any

import jax
import jax.numpy as jnp

_NNX_BOX, _LINEN_BOX = "Variable", "AxisMetadata"
_NNX_SHARDING_KEYS = ("out_sharding", "optimizer_sharding", "sharding_names")


def inherits(node: Any, package: str, name: str) -> bool:
    """`isinstance`, for a class of a package that is not a dependency."""
    bases = type(node).__mro__
    return any(
        base.__name__ == name and base.__module__.startswith(f"{package}.") for base in bases
    )


def is_flax_box(node: Any) -> bool:
    return inherits(node, "flax", _NNX_BOX) or inherits(node, "flax", _LINEN_BOX)


def truncate_sharding_annotations(tree: Any) -> Any:
    """Cuts each box's sharding annotation to its array, which has lost its last axes."""

    def truncate_box(box: Any) -> Any:
        if not is_flax_box(box) or len(leaves := jax.tree.leaves(box)) != 1:
            return box
        rank = jnp.ndim(leaves[0])
        if not inherits(box, "flax", _NNX_BOX):
            return box.replace(names=box.names[:rank]) if hasattr(box, "names") else box
        box = jax.tree.map(lambda leaf: leaf, box)  # An NNX box is mutable, so this copies it.
        for key, value in box.get_metadata().items():
            if key in _NNX_SHARDING_KEYS:
                box.set_metadata(**{key: _truncate(value, rank)})
        return box

    return jax.tree.map(truncate_box, tree, is_leaf=is_flax_box)


def _truncate(sharding: Any, rank: int) -> Any:
    if isinstance(sharding, jax.NamedSharding):
        return sharding.update(spec=_truncate(sharding.spec, rank))
    if isinstance(sharding, jax.P):
        return jax.P(*sharding[:rank])
    return sharding[:rank] if isinstance(sharding, tuple | list) else sharding
