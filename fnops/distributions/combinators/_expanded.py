"""Independent copies of a distribution, which share its parameters."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.errors import ArgumentError, error_context
from fnops._core.shapes import broadcast_shape
from fnops._special.log_space import LogTails
from fnops.distributions._arguments import checked_distribution, checked_sample_shape
from fnops.distributions._distribution import Distribution, SampleShape, Shape, acts_as
from fnops.distributions._unconstraining import unconstrained_log_prob
from fnops.distributions.combinators._batches import broadcast_draws, pad_batch_rank, sample_batch
from fnops.distributions.combinators._wrapper import Wrapper


class Expanded(Wrapper):
    """What `expand` returns. Work on the parameters, such as a factorization, is done once."""

    # An empty array of shape `(*batch_shape, 0)`. Unlike a static shape, it follows `vmap`.
    _batch: Array

    def __init__(self, distribution: Distribution, batch_shape: SampleShape) -> None:
        shape = checked_expansion(distribution, batch_shape)
        distribution = pad_batch_rank(without_copies(distribution), len(shape))
        self._set(distribution=distribution, _batch=jnp.full((*shape, 0), 0.0))

    @property
    def batch_shape(self) -> Shape:
        return jnp.broadcast_shapes(self._batch.shape[:-1], self.distribution.batch_shape)

    @property
    def event_shape(self) -> Shape:
        return self.distribution.event_shape

    def log_prob(self, x: ArrayLike) -> Array:
        return self._per_copy(self.distribution.log_prob(x))

    def sample(self, key: Array, sample_shape: SampleShape = ()) -> Array:
        with error_context("sample"):
            sample_shape = checked_sample_shape(sample_shape)
        return sample_batch(self.distribution, self.batch_shape, key, sample_shape)

    def sample_and_log_prob(
        self, key: Array, sample_shape: SampleShape = ()
    ) -> tuple[Array, Array]:
        with error_context("sample_and_log_prob"):
            sample_shape = checked_sample_shape(sample_shape)
        draw = functools.partial(self.distribution.sample_and_log_prob, key)
        return broadcast_draws(draw, self.distribution.batch_shape, self.batch_shape, sample_shape)

    def mean(self) -> Array:
        return jnp.broadcast_to(super().mean(), self.batch_shape + self.event_shape)

    def variance(self) -> Array:
        return jnp.broadcast_to(super().variance(), self.batch_shape + self.event_shape)

    def mode(self) -> Array:
        return jnp.broadcast_to(super().mode(), self.batch_shape + self.event_shape)

    def entropy(self) -> Array:
        return self._per_copy(self.distribution.entropy())

    def cdf(self, x: ArrayLike) -> Array:
        return self._per_copy(self.distribution.cdf(x))

    def log_cdf(self, x: ArrayLike) -> Array:
        return self._per_copy(self.distribution.log_cdf(x))

    def log_survival(self, x: ArrayLike) -> Array:
        return self._per_copy(self.distribution.log_survival(x))

    def icdf(self, q: ArrayLike) -> Array:
        return self._per_copy(self.distribution.icdf(q))

    def _log_tails(self, x: Array) -> LogTails:
        return jax.tree.map(self._per_copy, self.distribution._log_tails(x))

    def _inverse_tails(self, log_cdf: Array, log_survival: Array) -> Array:
        return self._per_copy(self.distribution._inverse_tails(log_cdf, log_survival))

    def _unconstrained_log_prob(self, u: Array) -> Array:
        return self._per_copy(unconstrained_log_prob(self.distribution, u))

    @property
    def _is_smooth_scalar(self) -> bool:
        return self.distribution._is_smooth_scalar

    def _per_copy(self, result: Array) -> Array:
        with error_context(f"{type(self.distribution).__name__}.expand"):
            shape = broadcast_shape(x=jnp.shape(result), batch_shape=self.batch_shape)
        return jnp.broadcast_to(result, shape)

    def __repr__(self) -> str:
        return f"{self.distribution!r}.expand({jnp.shape(self._batch)[:-1]})"


def checked_expansion(d: Distribution, batch_shape: SampleShape) -> Shape:
    """Returns `batch_shape` as a tuple, if the batch of `d` broadcasts to it."""
    with error_context(f"{type(d).__name__}.expand"):
        own = checked_distribution("self", d, of_arrays=True).batch_shape
        shape = checked_sample_shape(batch_shape, "batch_shape")
        pairs = zip(own[::-1], shape[::-1], strict=False)
        if len(own) > len(shape) or any(a != 1 and a != b for a, b in pairs):
            raise ArgumentError(
                f"`batch_shape` is {shape}, to which the batch's shape {own} does not broadcast; "
                f"pass the whole new shape, such as {shape + own}"
            )
        return shape


def without_copies(d: Any) -> Any:
    """What `d` was expanded from, or else `d`."""
    return d.distribution if acts_as(d, Expanded) else d


def for_each_copy(result: Array, *distributions: Any) -> Array:
    """Broadcasts a result of `without_copies(d)` to the batch of each `d`."""
    for d in distributions:
        result = d._per_copy(result) if acts_as(d, Expanded) else result
    return result


def with_copied_parameters(d: Any) -> Any:
    """An expanded family, as one whose parameters are broadcast. Anything else stays as it is."""
    if not acts_as(d, Expanded) or not hasattr(family := d.distribution, "_parameter_ndims"):
        return d
    rank = len(d.batch_shape)
    return jax.tree.map(lambda x: jnp.broadcast_to(x, d.batch_shape + x.shape[rank:]), family)
