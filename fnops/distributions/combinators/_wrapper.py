"""Distributions that only regroup the entries of another."""

from collections.abc import Callable, Hashable
from typing import Any

from jax import Array

from fnops.distributions._distribution import Distribution, is_ours


class Wrapper(Distribution):
    distribution: Distribution

    def mean(self) -> Array:
        return self.distribution.mean()

    def variance(self) -> Array:
        return self.distribution.variance()

    def mode(self) -> Array:
        return self.distribution.mode()

    @property
    def _is_discrete(self) -> bool:
        return self.distribution._is_discrete

    @property
    def _mesh_axes(self) -> tuple[Hashable, ...]:
        return self.distribution._mesh_axes

    def _with_entries(self, change: Callable[[Any], Any]) -> Distribution | None:
        return self._replace(distribution=change(self.distribution)) if is_ours(self) else None
