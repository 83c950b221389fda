"""Batch axes taken into the event, over which the log-prob is summed."""

import dataclasses
import operator

from jax import Array
from jax.typing import ArrayLike

from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.node import STATIC
from fnops.distributions._arguments import checked_distribution, checked_event
from fnops.distributions._distribution import Distribution, SampleShape, Shape, is_built_in
from fnops.distributions._events import sum_over_event
from fnops.distributions._unconstraining import unconstrained_log_prob
from fnops.distributions.combinators._expanded import checked_expansion
from fnops.distributions.combinators._wrapper import Wrapper


class Independent(Wrapper):
    """Takes the last `event_ndims` batch axes of `distribution` into the event.

    `log_prob` sums over them.

    Examples:
        >>> from fnops.distributions import Independent, Normal
        >>> vectors = Independent(Normal(jnp.zeros((5, 3)), 1.0), 1)
        >>> print(vectors.batch_shape, vectors.event_shape, vectors.log_prob(jnp.ones(3)).shape)
        (5,) (3,) (5,)
    """

    event_ndims: int = dataclasses.field(metadata=STATIC)

    def __init__(self, distribution: Distribution, event_ndims: int) -> None:
        with error_context("Independent"):
            distribution = checked_distribution("distribution", distribution, of_arrays=True)
            try:
                event_ndims = operator.index(event_ndims)
            except TypeError:
                raise ArgumentTypeError(f"`event_ndims` is {event_ndims!r}; pass an int") from None
            if not 0 <= event_ndims <= len(distribution.batch_shape):
                raise ArgumentError(
                    f"`event_ndims` is {event_ndims}, but the batch has shape "
                    f"{distribution.batch_shape}; pass at most its rank, or give it the event's "
                    "shape first, as in `Normal(0., 1.).expand(3)`"
                )
        self._set(distribution=distribution, event_ndims=event_ndims)

    @property
    def batch_shape(self) -> Shape:
        shape = self.distribution.batch_shape
        return shape[: len(shape) - self.event_ndims]

    @property
    def event_shape(self) -> Shape:
        inner = self.distribution
        return inner.batch_shape[len(self.batch_shape) :] + inner.event_shape

    def log_prob(self, x: ArrayLike) -> Array:
        with error_context("Independent.log_prob"):
            x = checked_event(x, self.event_shape)
        return sum_over_event(self.distribution.log_prob(x), self.event_ndims)

    def sample(self, key: Array, sample_shape: SampleShape = ()) -> Array:
        return self.distribution.sample(key, sample_shape)

    def sample_and_log_prob(
        self, key: Array, sample_shape: SampleShape = ()
    ) -> tuple[Array, Array]:
        x, log_probs = self.distribution.sample_and_log_prob(key, sample_shape)
        return x, sum_over_event(log_probs, self.event_ndims)

    def entropy(self) -> Array:
        return sum_over_event(self.distribution.entropy(), self.event_ndims)

    def expand(self, batch_shape: SampleShape) -> Distribution:
        if not is_built_in(self):
            return super().expand(batch_shape)
        shape = checked_expansion(self, batch_shape) + self.event_shape[: self.event_ndims]
        return Independent(self.distribution.expand(shape), self.event_ndims)

    def _unconstrained_log_prob(self, u: Array) -> Array:
        return sum_over_event(unconstrained_log_prob(self.distribution, u), self.event_ndims)
