"""What an example's gradient is multiplied by, given its norms."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.values import and_masks, masked
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.norms.scaled_norm import clip_limit

_STABILITY = 0.01  # The gamma of Bu et al., arXiv:2206.07136.


def clip_scales(norms: Array, max_norm: Array) -> Array:
    """`min(1, max_norm / norms)`, for finite norms."""
    over = ~(norms <= max_norm)  # This form lets a `max_norm` of NaN spread.
    return jnp.where(over, masked(over, max_norm) * safe_reciprocal(masked(over, norms)), 1)


def automatic_scales(norms: Array, max_norm: Array) -> Array:
    return max_norm * safe_reciprocal(norms + _STABILITY)


_SCALES = {"clip": clip_scales, "automatic": automatic_scales}
KINDS = tuple(_SCALES)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ClipRule:
    max_norms: list[Array]  # One for each group.
    kind: str = dataclasses.field(metadata={"static": True})

    def scales(self, norms: Sequence[Array], keep: Array | None) -> list[Array]:
        """Each group's scales. They are 0 for an example that is masked, or not finite in any."""
        finite = functools.reduce(jnp.logical_and, (x < jnp.inf for x in norms))

        def group_scales(norms: Array, max_norm: Array) -> Array:
            max_norm = clip_limit("clipped_grad", max_norm, norms.dtype)
            return masked(
                and_masks(keep, finite), _SCALES[self.kind](masked(finite, norms), max_norm)
            )

        return list(map(group_scales, norms, self.max_norms))
