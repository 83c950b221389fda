"""The boxes in which flax keeps an array with its metadata. flax is not a dependency."""

from typing import Any

import jax
import jax.numpy as jnp

_NNX, _LINEN = "Variable", "AxisMetadata"


def is_flax_box(node: Any) -> bool:
    return bool(_flax_bases(node) & {_NNX, _LINEN})


def with_fitting_annotations(tree: Any) -> Any:
    """`tree`, whose leaves have lost trailing axes, with each box's sharding cut to match."""

    def fit(box: Any) -> Any:
        if not is_flax_box(box) or len(leaves := jax.tree.leaves(box)) != 1:
            return box
        rank = jnp.ndim(leaves[0])
        if _NNX not in _flax_bases(box):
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


def _flax_bases(node: Any) -> set[str]:
    return {base.__name__ for base in type(node).__mro__ if base.__module__.startswith("flax.")}
