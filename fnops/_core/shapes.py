"""Broadcasting, and sizes that may be symbolic."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.errors import ArgumentError

T = TypeVar("T")


def is_larger(size: int, limit: int) -> bool:
    """Whether `size` is known to exceed `limit`. A symbolic size is not."""
    return isinstance(size, int) and size > limit


def broadcast_shape(**shapes: Sequence[int]) -> tuple[int, ...]:
    """Broadcasts the shapes together. An error names each by its keyword."""
    try:
        return jnp.broadcast_shapes(*shapes.values())
    except (TypeError, ValueError):
        listing = ", ".join(f"`{name}` {tuple(shape)}" for name, shape in shapes.items())
        raise ArgumentError(
            f"these shapes do not broadcast: {listing}; counting from the last axis, pass equal "
            "sizes or 1"
        ) from None


def same_rank(*arrays: Array) -> list[Array]:
    """Adds leading axes, so that the arrays broadcast even under strict rank promotion."""
    rank = max(x.ndim for x in arrays)
    return [jnp.expand_dims(x, range(rank - x.ndim)) if x.ndim else x for x in arrays]


def pad_rank(tree: T, rank: int) -> T:
    """Adds leading axes to each leaf, up to `rank`. `vmap` then lines up the axis that it adds."""

    def pad(x: Any) -> Any:
        return jnp.expand_dims(x, range(rank - jnp.ndim(x))) if jnp.ndim(x) < rank else x

    return jax.tree.map(pad, tree)
