"""The sharding of a batch: a pytree whose leaves all have the examples along axis 0."""

from typing import Any

import jax
from jax import Array

from fnops._sharding.explicit import reshard_rows_like
from fnops._sharding.reshapes import num_shards_along


def is_row_sharded(x: Array) -> bool:
    """Whether an Explicit axis splits axis 0, even if it has only one device."""
    return jax.typeof(x).sharding.spec[0] is not None


def most_sharded_leaf(batch: Any, limit: int) -> Array:
    """Returns the leaf with the most shards along axis 0, as `num_shards_along` counts them."""
    return max(
        jax.tree.leaves(batch), key=lambda x: (is_row_sharded(x), num_shards_along(x, 0, limit))
    )


def batch_mesh_axes(batch: Any) -> set:
    """The Explicit mesh axes that split the examples."""
    return set(jax.tree.leaves(jax.typeof(most_sharded_leaf(batch, 1)).sharding.spec[0]))


def reshard_batch(batch: Any) -> Any:
    """Shards axis 0 of every leaf over the same Explicit axes, which `vmap` requires."""
    template = most_sharded_leaf(batch, 1)
    return jax.tree.map(lambda x: reshard_rows_like(x, template), batch)
