"""A batch on a mesh."""

from typing import Any

import jax
from jax import Array

from fnops._sharding.explicit import reshard_rows_like
from fnops._sharding.reshapes import num_shards_along


def is_row_sharded(x: Array) -> bool:
    """Whether an Explicit axis splits axis 0, even if it has only one device."""
    return jax.typeof(x).sharding.spec[0] is not None


def most_sharded_leaf(batch: Any, most: int) -> Array:
    return max(
        jax.tree.leaves(batch), key=lambda x: (is_row_sharded(x), num_shards_along(x, 0, most))
    )


def reshard_batch(batch: Any) -> Any:
    """The batch with all leaves split along the same Explicit axes, as `vmap` demands."""
    model = most_sharded_leaf(batch, 1)
    return jax.tree.map(lambda x: reshard_rows_like(x, model), batch)
