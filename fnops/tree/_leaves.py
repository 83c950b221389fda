"""Checks on the leaves of a tree of parameters."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fnops._core.errors import ArgumentTypeError


def numeric_leaf(name: str, path: str, leaf: Any) -> Any:
    """The leaf at `path` of the argument `name`, which must be a number or an array of them."""
    is_array = isinstance(leaf, Array | np.ndarray | np.generic)
    if isinstance(leaf, int | float | complex) or (
        is_array and (jnp.issubdtype(leaf.dtype, jnp.number) or leaf.dtype == bool)
    ):
        return leaf
    kind = f"an array of {leaf.dtype}" if is_array else f"a {type(leaf).__name__}"
    raise ArgumentTypeError(
        f"`{name}` holds {kind} at {path!r}; pass only the trainable arrays, as from "
        "`eqx.filter(model, eqx.is_inexact_array)` or `nnx.state(model, nnx.Param)`"
    )
