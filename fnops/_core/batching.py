"""Batching rules for the primitives of this library."""

from collections.abc import Callable, Sequence
from typing import Any

from jax.extend.core import Primitive
from jax.interpreters import batching


def register_batcher(primitive: Primitive, rule: Callable[..., tuple]) -> None:
    """Makes `vmap` call `rule(args, axes, **params)`, which returns the results and their axes.

    `vmap` also visits a primitive none of whose operands is batched. `rule` is not called then.
    """

    def batcher(axis_data: Any, args: Sequence, axes: Sequence, **params: Any) -> tuple:
        if any(axis is not None for axis in axes):
            return rule(args, axes, **params)
        results = primitive.bind(*args, **params)
        return results, [None] * len(results) if primitive.multiple_results else None

    batching.fancy_primitive_batchers[primitive] = batcher
