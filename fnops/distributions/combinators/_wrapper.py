"""The base class of `Independent`, `Sharded` and `Expanded`."""

from collections.abc import Callable, Hashable
from typing import Any

from jax import Array

from fnops.constraints import Constraint
from fnops.distributions._distribution import Distribution, is_built_in
from fnops.distributions._unconstraining import support_of


class Wrapper(Distribution):
    """Regroups or repeats the entries of a distribution, and so has its elementwise statistics."""

    distribution: Distribution

    def mean(self) -> Array:
        return self.distribution.mean()

    def variance(self) -> Array:
        return self.distribution.variance()

    def mode(self) -> Array:
        return self.distribution.mode()

    def _support_constraint(self) -> Constraint:
        extra_ndims = len(self.event_shape) - len(self.distribution.event_shape)
        return support_of(self.distribution)._over_event(extra_ndims)

    @property
    def _is_discrete(self) -> bool:
        return self.distribution._is_discrete

    @property
    def _mesh_axes(self) -> tuple[Hashable, ...]:
        return self.distribution._mesh_axes

    def _map_components(self, function: Callable[[Any], Any]) -> Distribution | None:
        return (
            self._replace(distribution=function(self.distribution)) if is_built_in(self) else None
        )
