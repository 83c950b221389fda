"""The entries that one norm spans: some axes of several arrays, on several shards."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Iterable, Sequence

import jax.numpy as jnp
from jax import Array, lax

from fnops._sharding.collectives import AxisName, axis_tuple, shard_count, sum_shards
from fnops._sharding.varying import tracks_varying, varying_axes


@dataclasses.dataclass(frozen=True)
class Reduction:
    """Reductions over one term per array. Along `axes` they keep size 1, and None gives scalars.

    Attributes:
        axes: The axes of each array, or None for all.
        splits: For each array, the named axes across which it is split.
    """

    axes: tuple[int, ...] | None
    splits: tuple[tuple[Hashable, ...], ...] = ((),)

    @classmethod
    def whole(cls, arrays: Sequence[Array], axis_name: AxisName) -> "Reduction":
        """All entries of all arrays. One that `shard_map` knows to be replicated counts once."""
        shard_count(axis_name)  # Checks the name.
        names = axis_tuple(axis_name)
        tracked = set(filter(tracks_varying, names))
        splits = (
            tuple(n for n in names if n not in tracked or n in varying_axes(x)) for x in arrays
        )
        return cls(None, tuple(splits))

    def count(self, arrays: Sequence[Array]) -> Array:
        """The number of entries of a `whole` reduction, as a float."""
        pairs = zip(arrays, self.splits, strict=True)
        return jnp.asarray(1.0 * sum(math.prod(x.shape) * shard_count(s or None) for x, s in pairs))

    def sum(self, terms: Iterable[Array]) -> Array:
        groups = self._grouped(jnp.sum(x, self.axes, keepdims=self._keeps) for x in terms)
        totals = (sum_shards(functools.reduce(jnp.add, xs), s or None) for s, xs in groups.items())
        return functools.reduce(jnp.add, totals)

    def max(self, sizes: Iterable[Array]) -> Array:
        """The largest of magnitudes, as a constant. It may overlook a NaN."""
        sizes = map(lax.stop_gradient, sizes)
        groups = self._grouped(
            jnp.max(x, self.axes, keepdims=self._keeps, initial=0) for x in sizes
        )
        peaks = {split: functools.reduce(jnp.maximum, xs) for split, xs in groups.items()}
        return functools.reduce(jnp.maximum, (lax.pmax(x, s) if s else x for s, x in peaks.items()))

    @property
    def _keeps(self) -> bool:
        return self.axes is not None

    def _grouped(self, parts: Iterable[Array]) -> dict[tuple, list[Array]]:
        """Arrays that are split alike share one collective."""
        groups: dict[tuple, list[Array]] = {}
        for part, split in zip(parts, self.splits, strict=True):
            groups.setdefault(split, []).append(part)
        return groups
