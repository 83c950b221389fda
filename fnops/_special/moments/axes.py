"""Which entries of an array share one mean and variance."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from fnops._core.dtypes import wide_dtype, widen
from fnops._core.values import masked
from fnops._sharding.collectives import AxisName, count_kept, sum_shards


@dataclasses.dataclass(frozen=True)
class MomentAxes:
    """The entries that a mean is taken over.

    Attributes:
        axes: The array axes. They stay in the results, with size 1.
        where: A mask at the array's rank. Masked entries are left out.
        axis_name: `shard_map` or `vmap` axes that the mean also extends over.
        merge: Adds up sums and counts further, as over the channels of a group.
    """

    axes: tuple[int, ...]
    where: Array | None = None
    axis_name: AxisName = None
    merge: Callable[[Array], Array] = lambda sums: sums

    def mean(self, x: Array) -> Array:
        """The mean of `x` in at least float32. The mean of no entries is 0."""
        return self.mean_from_sums(self.local_sum(widen(x)), x)

    def mean_from_sums(self, local_sums: Array, x: Array) -> Array:
        """Turns this shard's sums over the entries of `x` into means."""
        return self.total(local_sums) / jnp.maximum(self.count(x), 1)

    def local_sum(self, x: Array) -> Array:
        return jnp.sum(masked(self.where, x), self.axes, keepdims=True)

    def total(self, local_sums: Array) -> Array:
        return self.merge(sum_shards(local_sums, self.axis_name))

    def count(self, x: Array) -> Array:
        """How many entries of `x` each mean has, as a float."""
        dtype = wide_dtype(x.dtype)
        return self.merge(count_kept(x.shape, self.axes, self.where, self.axis_name, dtype))
