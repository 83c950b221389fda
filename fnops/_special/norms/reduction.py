"""The entries that one norm spans: some axes of several arrays, on several shards."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Iterable, Sequence

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.trees.layout import Layout
from fnops._sharding.collectives import AxisName, shard_count, sum_shards


@dataclasses.dataclass(frozen=True)
class Reduction:
    """Sums and maxima over several arrays at once. Each method takes one term per array.

    Attributes:
        axes: The axes of each array, which stay with size 1. None means all, and gives scalars.
        splits: For each array, the named axes across which it is split.
    """

    axes: tuple[int, ...] | None
    splits: tuple[tuple[Hashable, ...], ...] = ((),)

    @classmethod
    def whole(cls, arrays: Sequence[Array], axis_name: AxisName) -> "Reduction":
        """All entries of all arrays. One that `shard_map` knows to be replicated counts once."""
        return cls(None, tuple(map(tuple, Layout(axis_name).split_axes(list(arrays)))))

    def count(self, arrays: Sequence[Array]) -> Array:
        """The number of entries of a `whole` reduction, as a float."""
        pairs = zip(arrays, self.splits, strict=True)
        return jnp.asarray(1.0 * sum(math.prod(x.shape) * shard_count(s or None) for x, s in pairs))

    def axes_of(self, x: Array) -> tuple[int, ...]:
        return tuple(range(x.ndim)) if self.axes is None else self.axes

    def sum(self, terms: Iterable[Array]) -> Array:
        groups = self._by_split(jnp.sum(x, self.axes, keepdims=self._keepdims) for x in terms)
        totals = (
            sum_shards(functools.reduce(jnp.add, sums), split or None)
            for split, sums in groups.items()
        )
        return functools.reduce(jnp.add, totals)

    def max(self, magnitudes: Iterable[Array]) -> Array:
        """The largest of the magnitudes, as a constant. It may overlook a NaN."""
        constants = map(lax.stop_gradient, magnitudes)
        groups = self._by_split(
            jnp.max(x, self.axes, keepdims=self._keepdims, initial=0) for x in constants
        )
        local = {split: functools.reduce(jnp.maximum, xs) for split, xs in groups.items()}
        maxima = (lax.pmax(x, split) if split else x for split, x in local.items())
        return functools.reduce(jnp.maximum, maxima)

    @property
    def _keepdims(self) -> bool:
        return self.axes is not None

    def _by_split(self, parts: Iterable[Array]) -> dict[tuple, list[Array]]:
        """Groups the arrays that are split alike, so that they share one collective."""
        groups: dict[tuple, list[Array]] = {}
        for part, split in zip(parts, self.splits, strict=True):
            groups.setdefault(split, []).append(part)
        return groups
