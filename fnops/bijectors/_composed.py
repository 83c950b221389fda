"""Bijectors made of others."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter
from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.promotion import at_least_float32
from fnops.bijectors._bijector import Bijector, InverseStep, Range, Shape, finite_events
from fnops.bijectors._elementwise import restore_half_precision
from fnops.bijectors._paths import sum_over_links


class Inverse(Bijector):
    """A bijector run backwards.

    Examples:
        >>> print(fnops.bijectors.Inverse(fnops.bijectors.Exp()).forward(1.0))
        0.0
    """

    bijector: Bijector

    def __init__(self, bijector: Bijector) -> None:
        with error_context("Inverse"):
            self._set(bijector=Bijector._check_is_bijector("bijector", bijector))

    @property
    def event_ndims(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.bijector._output_ndims()

    def forward(self, x: ArrayLike) -> Array:
        return self.bijector.inverse(x)

    def inverse(self, y: ArrayLike) -> Array:
        return self.bijector.forward(y)

    def forward_log_det_jacobian(self, x: ArrayLike) -> Array:
        return self.bijector.inverse_log_det_jacobian(x)

    def inverse_log_det_jacobian(self, y: ArrayLike) -> Array:
        return self.bijector.forward_log_det_jacobian(y)

    def _links(self) -> list[Bijector]:
        links = self.bijector._links()[::-1]
        return [link.bijector if isinstance(link, Inverse) else Inverse(link) for link in links]

    def _output_ndims(self) -> int:
        return self.bijector.event_ndims

    def _forward_shape(self, shape: Shape) -> Shape:
        return self.bijector._inverse_shape(shape)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return self.bijector._forward_shape(shape)

    def _map_broadcast_leaves(self, function: Callable[[Any, int], Any], extra: int = 0) -> Self:
        inner = self.bijector._map_broadcast_leaves(function, extra + added_ndims(self))
        return self._replace(bijector=inner)

    def _forward_with_log_det(self, x: Array) -> tuple[Array, Array]:
        return self.bijector._inverse_with_log_det(x)

    def _inverse_with_log_det(self, y: Array) -> tuple[Array, Array]:
        return self.bijector._forward_with_log_det(y)

    def _shares_work_with_log_det(self) -> bool:
        return self.bijector._shares_work_with_log_det()

    def _inverse_if_inside(self, y: Array) -> InverseStep:
        y, outside = finite_events(y, self._output_ndims())
        return InverseStep(y, *self.bijector._forward_inside(y), outside)

    def _forward_increases(self) -> Array | bool:
        return self.bijector._forward_increases()

    def _inverse_range(self) -> Range:
        return self.bijector._forward_range()

    def _loses_digits(self) -> bool:
        return self.bijector._loses_digits()


class Chain(Bijector):
    """Bijectors in turn, the last one first: `Chain([f, g]).forward(x)` is `f(g(x))`.

    Its event has as many axes as any link needs, and the log-dets of the others are summed over it.

    Examples:
        >>> from fnops.bijectors import Affine, Chain, Exp
        >>> print(Chain([Affine(1.0, 2.0), Exp()]).forward(0.0))
        3.0
    """

    bijectors: tuple[Bijector, ...]

    def __init__(self, bijectors: Sequence[Bijector]) -> None:
        with error_context("Chain"):
            if not isinstance(bijectors, list | tuple):
                raise ArgumentTypeError(f"`bijectors` is {type(bijectors).__name__}; pass a list")
            for i, bijector in enumerate(bijectors):
                Bijector._check_is_bijector(f"bijectors[{i}]", bijector)
        self._set(bijectors=tuple(bijectors))
        rank = max([self.event_ndims, *map(len, self._broadcast_parameters())])
        self._set(bijectors=self._padded_to_rank(rank).bijectors)

    @property
    def event_ndims(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        ndims = 0
        for bijector in self.bijectors:
            ndims = max(ndims - added_ndims(bijector), bijector.event_ndims)
        return ndims

    def forward(self, x: ArrayLike) -> Array:
        return restore_half_precision(_run_links(self, "x", x)[0], x)

    def inverse(self, y: ArrayLike) -> Array:
        return restore_half_precision(_run_links(Inverse(self), "y", y)[0], y)

    def forward_log_det_jacobian(self, x: ArrayLike) -> Array:
        return _run_links(self, "x", x)[1]

    def inverse_log_det_jacobian(self, y: ArrayLike) -> Array:
        return _run_links(Inverse(self), "y", y)[1]

    def _links(self) -> list[Bijector]:
        return [link for bijector in self.bijectors[::-1] for link in bijector._links()]

    def _output_ndims(self) -> int:
        return self.event_ndims + sum(map(added_ndims, self.bijectors))

    def _forward_shape(self, shape: Shape) -> Shape:
        for bijector in self.bijectors[::-1]:
            shape = bijector._forward_shape(shape)
        return shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        for bijector in self.bijectors:
            shape = bijector._inverse_shape(shape)
        return shape

    def _map_broadcast_leaves(self, function: Callable[[Any, int], Any], extra: int = 0) -> Self:
        mapped = []
        for bijector in self.bijectors[::-1]:
            mapped.append(bijector._map_broadcast_leaves(function, extra))
            extra += added_ndims(bijector)
        return self._replace(bijectors=tuple(mapped[::-1]))

    def _forward_with_log_det(self, x: Array) -> tuple[Array, Array]:
        return _run_links(self, "x", x)

    def _inverse_with_log_det(self, y: Array) -> tuple[Array, Array]:
        return _run_links(Inverse(self), "y", y)


def added_ndims(bijector: Bijector) -> int:
    """How many more axes the result of `forward` has than its input."""
    return bijector._output_ndims() - bijector.event_ndims


def _run_links(bijector: Bijector, name: str, x: ArrayLike) -> tuple[Array, Array]:
    """The result and the log-det. Half precision is widened, so that it is rounded only once."""
    links, ndims, log_dets = bijector._links(), bijector.event_ndims, []
    with error_context("Chain"):
        x = parameter(name, x)
        if x.ndim < ndims:
            raise ArgumentError(f"`{name}` has shape {x.shape}; give it the event's {ndims} axes")
    if not links:
        x = at_least_float32(name, x)
        return x, jnp.zeros_like(x)
    for link in links:
        x, log_det = link._forward_with_log_det(x)
        log_dets.append(log_det)
    return x, sum_over_links(links, log_dets, ndims)
