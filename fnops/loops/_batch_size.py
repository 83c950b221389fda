"""The size of a batch, checked across its leaves."""

from typing import Any

import jax

from fnops._core.errors import ArgumentError
from fnops._core.trees.paths import PyTree, paths


def batch_size(name: str, batch: PyTree) -> int:
    """The length that all leaves must share along axis 0."""
    shapes: list[Any] = [getattr(leaf, "shape", ()) for leaf in jax.tree.leaves(batch)]
    if not shapes:
        raise ArgumentError(
            f"`{name}` holds no arrays; pass at least one, with a leading batch axis"
        )
    for i, shape in enumerate(shapes):
        if not shape or shape[0] != shapes[0][0]:
            names = paths(batch)
            other = f", but {shapes[0]} at {names[0]!r}" if shape else ""
            raise ArgumentError(
                f"`{name}` has shape {shape} at {names[i]!r}{other}; pass arrays (not lists) of "
                "one length along axis 0, and close over what all examples share"
            )
    return shapes[0][0]
