"""Reductions over one block of a row's classes."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from fnops._core.values import masked
from fnops.losses._classes import ClassAxis


class ClassBlock(NamedTuple):
    """`Classes` along the last axis of logits of `shape`, from the id `first_id` on.

    The first `overlap` of them belong to the block before, and are left out of `sum` and `take`.
    """

    shape: tuple[int, ...]
    first_id: Array
    overlap: Array | None
    count: int  # pyright: ignore[reportIncompatibleMethodOverride]

    @property
    def _local(self) -> ClassAxis:
        return ClassAxis(self.shape, len(self.shape) - 1)

    @property
    def _is_new(self) -> Array | None:
        return None if self.overlap is None else self._local.ids() >= self.overlap

    def ids(self) -> Array:
        return self.first_id + self._local.ids()

    def fraction(self, dtype: DTypeLike) -> Array:
        num_new = self.shape[-1] - (0 if self.overlap is None else self.overlap)
        return jnp.asarray(num_new, dtype) / self.count

    def sum(self, x: Array) -> Array:
        return self._local.sum(masked(self._is_new, x))

    def max(self, x: Array) -> Array:
        return self._local.max(x)

    def max_and_argmax(self, x: Array) -> tuple[Array, Array]:
        maximum, index = self._local.max_and_argmax(x)
        return maximum, self.first_id + index

    def take(self, x: Array, ids: Array) -> Array:
        index = ids - self.first_id
        is_here = (index >= (0 if self.overlap is None else self.overlap)) & (
            index < self.shape[-1]
        )
        return masked(is_here, self._local.take(x, masked(is_here, index)))
