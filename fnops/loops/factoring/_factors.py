"""The per-example gradients of a chunk, held as factors or as arrays.

In each group `g`, example `b` has the gradient
`sum(coefficients[b, g, t] * outer(left[b, g, t], right[b, g, t]) for t in rows)`.
Groups are the batch axes of an einsum, or those of a grouped convolution.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.dtypes import widen


class Rows(NamedTuple):
    """A weight's rows of one kind: either look-ups or products.

    Attributes:
        left: (example, group, row, left entry). Look-ups hold ids in place of one-hot rows.
        right: (example, group, row, right entry).
        coefficients: (example, group, row).
    """

    left: Array
    right: Array
    coefficients: Array

    @property
    def is_lookup(self) -> bool:
        return self.left.ndim < self.right.ndim


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FactoredGrad:
    """One weight's gradients, as the factors that the model gave.

    Attributes:
        factors: The left and right factor of any look-ups, then those of any other uses.
        left_size: The number of entries in a left row, which a look-up's ids do not show.
        precision: The matmul precision that the user's model asked for.
    """

    factors: list[tuple[Array, Array]]
    left_size: int = dataclasses.field(metadata={"static": True})
    precision: Any = dataclasses.field(metadata={"static": True})

    @property
    def parts(self) -> list[Rows]:
        """The factors, with coefficients of 1."""
        return [
            Rows(left, right, widen(jnp.ones_like(right[..., 0]))) for left, right in self.factors
        ]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MixedGrads:
    """The gradients of all weights.

    Attributes:
        factored: Those that are held as factors.
        materialized: The others, or their norms, as arrays with a leading batch axis.
        batch_axes: The `shard_map` axes along which the examples differ.
    """

    factored: list[FactoredGrad]
    materialized: list[Array]
    batch_axes: frozenset = dataclasses.field(metadata={"static": True})


class Norms(NamedTuple):
    """Each example's norm over some weights.

    Attributes:
        error: How far rounding may take the product of the factors from the true gradient.
        hints: Whatever else an implementation's `norms` has to tell its `sums`.
    """

    value: Array
    error: Array
    hints: Any = None


class GhostClipping(NamedTuple):
    """One implementation's versions of `norms` and `sums`, as defined in `_ghost_clipping`.

    `weighted_sum` is the sum of one materialized weight, as defined in `_materialized`.
    """

    norms: Callable[[MixedGrads], Norms]
    sums: Callable[[list[FactoredGrad], Norms, Array, Sequence[Any]], list[Array]]
    weighted_sum: Callable[[Array, Array], Array]
