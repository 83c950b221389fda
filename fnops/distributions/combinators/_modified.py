"""The base class of `Truncated`, `Censored` and `ZeroInflated`, which move a scalar's mass."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter, widen_alike
from fnops._core.errors import ArgumentError, error_context
from fnops._core.keys import checked_key
from fnops._core.shapes import broadcast_shape, pad_rank, same_rank
from fnops._core.values import nan_unless
from fnops._sharding.explicit import with_auto_axes
from fnops._sharding.varying import unify_varying
from fnops._special.log_space import LogTails
from fnops.distributions._arguments import checked_distribution, checked_event, checked_sample_shape
from fnops.distributions._distribution import Distribution, SampleShape, Shape
from fnops.distributions._quantiles import extent, invert_between, just_below
from fnops.distributions.combinators._batches import pad_batch_rank
from fnops.distributions.combinators._supports import inner_value, is_count


class Modified(Distribution):
    """A scalar distribution made from another.

    A subclass gives the formulas `_log_prob`, `_tails`, `_quantile` and `_sample`. They see its own
    parameters and their arguments in one float dtype and one rank.
    """

    distribution: Distribution

    def _log_prob(self, x: Array) -> Array:
        raise NotImplementedError

    def _tails(self, x: Array) -> LogTails:
        raise NotImplementedError

    def _quantile(self, tails: LogTails) -> Array:
        """The inverse of `_tails`, for a probability between 0 and 1."""
        raise NotImplementedError

    def _sample(self, key: Array, sample_shape: Shape) -> Array:
        """Draws. Unlike the other formulas, it sees the parameters as they were given."""
        raise NotImplementedError

    def _nan_if_invalid(self, value: Array) -> Array:
        raise NotImplementedError

    def log_prob(self, x: ArrayLike) -> Array:
        return self._evaluate("log_prob", type(self)._log_prob, x)

    def cdf(self, x: ArrayLike) -> Array:
        return jnp.exp(self._evaluate("cdf", type(self)._tails, x).lower)

    def log_cdf(self, x: ArrayLike) -> Array:
        return self._evaluate("log_cdf", type(self)._tails, x).lower

    def log_survival(self, x: ArrayLike) -> Array:
        return self._evaluate("log_survival", type(self)._tails, x).upper

    def sample(self, key: Array, sample_shape: SampleShape = ()) -> Array:
        with error_context(f"{type(self).__name__}.sample"):
            return _sample(self, checked_key(key), checked_sample_shape(sample_shape))

    @property
    def batch_shape(self) -> Shape:
        shapes = {name: jnp.shape(x) for name, x in self._parameters.items()}
        return broadcast_shape(distribution=self.distribution.batch_shape, **shapes)

    def _log_tails(self, x: Array) -> LogTails:
        return self._evaluate("cdf", type(self)._tails, x)

    def _inverse_tails(self, log_cdf: Array, log_survival: Array) -> Array:
        return self._evaluate("icdf", Modified._extended_quantile, log_cdf, log_survival)

    def _extended_quantile(self, log_cdf: Array, log_survival: Array) -> Array:
        return invert_between(extent(self), self._quantile, LogTails(log_cdf, log_survival))

    @property
    def _parameters(self) -> dict[str, Array]:
        fields = (name for name in self.__dataclass_fields__ if name != "distribution")  # pyright: ignore[reportAttributeAccessIssue]
        return {name: x for name in fields if (x := getattr(self, name)) is not None}

    @property
    def _known_while_tracing(self) -> tuple[tuple[str, Any], ...]:
        """Attributes that are no fields, and that the formulas should see too."""
        return ()

    def _set_fields(self, distribution: Any, **parameters: ArrayLike) -> None:
        """The body of `__init__`: checks the arguments, and stores them at one batch rank."""
        distribution = checked_distribution("distribution", distribution, of_arrays=True)
        if distribution.event_shape or distribution._mesh_axes:
            raise ArgumentError(
                f"`distribution` has the event shape {distribution.event_shape}; pass a scalar "
                "one, and put `Independent` or `Sharded` around the result"
            )
        self._set(distribution=distribution, **{k: parameter(k, x) for k, x in parameters.items()})
        rank = len(self.batch_shape)
        self._set(
            distribution=pad_batch_rank(distribution, rank), **pad_rank(self._parameters, rank)
        )

    def _evaluate(self, name: str, formula: Callable[..., Any], *values: ArrayLike) -> Any:
        with error_context(f"{type(self).__name__}.{name}"):
            arrays = [checked_event(x, ()) for x in values]
            broadcast_shape(x=arrays[0].shape, batch_shape=self.batch_shape)
            return _evaluate(formula, self._known_while_tracing, self, arrays)


class BetweenBounds(Modified):
    """What `Truncated` and `Censored` share."""

    low: Array
    high: Array

    def _inner_bounds(self) -> tuple[Array, Array]:
        """The bounds, rounded inwards for a count."""
        if is_count(self.distribution):
            return jnp.ceil(self.low), jnp.floor(self.high)
        return self.low, self.high

    def _nan_if_invalid(self, value: Array) -> Array:
        low, high = self._inner_bounds()
        valid = (low <= high) & (low < jnp.inf) & (high > -jnp.inf)
        return nan_unless(valid, value, f"{type(self).__name__}: `low` must not be above `high`")


def before(d: Distribution, x: Array) -> Array:
    """A value at which the CDF of `d` is the probability of a draw below `x`."""
    if is_count(d):
        return jnp.ceil(x) - 1
    return just_below(x) if d._is_discrete else x


def stand_in_where(ignored: Array, d: Distribution, x: Array) -> Array:
    """`x`, with a value at which `d` has finite gradients where its result will be ignored."""
    return jnp.where(*same_rank(ignored, inner_value(d, x.dtype), x))


def as_count(x: Array) -> Array:
    """`x` as int32, with -1 for NaN and for a count that does not fit."""
    return jnp.where(x < 2.0**31, x, -1).astype(jnp.int32)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _evaluate(formula: Callable[..., Any], known: tuple, d: Modified, values: list[Array]) -> Any:
    rank, own = max(values[0].ndim, len(d.batch_shape)), d._parameters
    leaves = jax.tree.leaves((values, list(own.values()), d.distribution))
    arrays = pad_rank(widen_alike(*map(jnp.asarray, leaves))[: len(values) + len(own)], rank)
    d = d._replace(**dict(zip(own, arrays[len(values) :], strict=True)))

    def compute(d: Modified, values: list[Array]) -> Any:
        d, values = unify_varying((d, values))
        return jax.tree.map(d._nan_if_invalid, formula(d._replace(**dict(known)), *values))

    def like(d: Modified, values: list[Array]) -> Any:
        total = sum([*values, *d._parameters.values()], d.distribution.log_prob(values[0]))
        return LogTails(total, total) if formula is type(d)._tails else total

    return with_auto_axes(compute, like, d, arrays[: len(values)])


@functools.partial(jax.jit, static_argnums=2)
def _sample(d: Modified, key: Array, sample_shape: Shape) -> Array:
    draws = d._sample(key, sample_shape)
    is_float = jnp.issubdtype(draws.dtype, jnp.floating)
    return as_count(draws) if is_float and is_count(d.distribution) else draws
