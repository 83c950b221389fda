"""The boxes in which flax keeps an array with its metadata."""

from typing import Any

import jax
import jax.numpy as jnp

_NNX, _LINEN = "Variable", "AxisMetadata"


def inherits(node: Any, package: str, name: str) -> bool:
    """`isinstance`, for a class of a package that is not a dependency."""
    bases = type(node).__mro__
    return any(
        base.__name__ == name and base.__module__.startswith(f"{package}.") for base in bases
    )


def is_flax_box(node: Any) -> bool:
    return inherits(node, "flax", _NNX) or inherits(node, "flax", _LINEN)


def with_fitting_annotations(tree: Any) -> Any:
    """`tree`, whose leaves have lost trailing axes, with each box's sharding cut to match."""

    def fit(box: Any) -> Any:
        if not is_flax_box(box) or len(leaves := jax.tree.leaves(box)) != 1:
            return box
        rank = jnp.ndim(leaves[0])
        if not inherits(box, "flax", _NNX):
            return box.replace(names=box.names[:rank]) if hasattr(box, "names") else box
        box = jax.tree.map(lambda leaf: leaf, box)  # A copy.
        for key, value in box.get_metadata().items():
            if key in ("out_sharding", "optimizer_sharding", "sharding_names"):
                box.set_metadata(**{key: _leading(value, rank)})
        return box

    return jax.tree.map(fit, tree, is_leaf=is_flax_box)


def _leading(sharding: Any, rank: int) -> Any:
    if isinstance(sharding, jax.NamedSharding):
        return sharding.update(spec=_leading(sharding.spec, rank))
    if isinstance(sharding, jax.P):
        return jax.P(*sharding[:rank])
    return sharding[:rank] if isinstance(sharding, tuple | list) else sharding
