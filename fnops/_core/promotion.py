"""Brings operands to the dtype and rank in which a formula is evaluated."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter, widen, widen_alike
from fnops._core.shapes import same_rank


def promote(*trees: Any) -> Any:
    """Gives all leaves one rank and one dtype of at least float32."""
    leaves, structure = jax.tree.flatten(trees)
    return structure.unflatten(same_rank(*widen_alike(*map(jnp.asarray, leaves))))


def at_least_float32(name: str, x: ArrayLike) -> Array:
    """Checks the argument `name`, and widens half precision. A Python number stays weakly typed."""
    x = parameter(name, x)
    return widen(x) if x.dtype.itemsize < 4 else x
