"""Mixtures: a categorical draw picks the component."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.arguments import as_list
from fnops._core.dtypes import widen_alike
from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.keys import checked_key
from fnops._core.shapes import broadcast_shape, same_rank
from fnops._core.values import masked
from fnops._sharding.varying import unify_varying
from fnops._special.corrected import clip_probability
from fnops._special.exponentials import min_exponent, subtract_max
from fnops._special.products import multiply_no_nan
from fnops.bijectors._bijector import Bijector
from fnops.distributions._arguments import checked_distribution, checked_event, checked_sample_shape
from fnops.distributions._distribution import Distribution, SampleShape, Shape, is_ours
from fnops.distributions._events import draw_for, with_batch_rank
from fnops.distributions._family import prepared
from fnops.distributions.combinators._independent import Independent
from fnops.distributions.combinators._mixture_weights import with_weight_gradient
from fnops.distributions.combinators._transformed import Transformed
from fnops.distributions.discrete._categorical import Categorical


class _Mixed(Distribution):
    """Helpers lay results out as `(..., component, *event)`."""

    categorical: Categorical

    def log_prob(self, x: ArrayLike) -> Array:
        x = self._checked_value("log_prob", x)
        return _log_mean_exp(self.categorical, self._each(lambda d, x: d.log_prob(x), x))

    def cdf(self, x: ArrayLike) -> Array:
        x = self._checked_value("cdf", x)
        return clip_probability(self._average(self._each(lambda d, x: d.cdf(x), x), 0))

    def sample(self, key: Array, sample_shape: SampleShape = ()) -> Array:
        with error_context(f"{type(self).__name__}.sample"):
            first, second = jax.random.split(checked_key(key))
            sample_shape = checked_sample_shape(sample_shape)
        picks = draw_for(self.batch_shape, self.categorical, first, sample_shape)
        draws = self._draws(second, sample_shape)
        picks = jnp.expand_dims(picks, range(picks.ndim, draws.ndim))
        axis = draws.ndim - len(self.event_shape) - 1
        draw = masked(lax.broadcasted_iota(jnp.int32, draws.shape, axis) == picks, draws)
        invalid = -1 if jnp.issubdtype(draws.dtype, jnp.integer) else jnp.nan
        draw = jnp.where(picks.squeeze(axis) < 0, invalid, draw.sum(axis, draws.dtype))
        return with_weight_gradient(self, draw)

    def mean(self) -> Array:
        return self._average(self._statistics(lambda d: d.mean()), len(self.event_shape))

    def variance(self) -> Array:
        rank, means = len(self.event_shape), self._statistics(lambda d: d.mean())
        centre = jnp.expand_dims(self._average(means, rank), -rank - 1)
        variances = self._statistics(lambda d: d.variance())
        means, centre, variances = same_rank(*widen_alike(means, centre, variances))
        return self._average(variances + jnp.square(means - centre), rank)

    def _each(self, method: Callable[[Distribution, Array], Array], x: Array) -> Array:
        raise NotImplementedError

    def _statistics(self, method: Callable[[Distribution], Array]) -> Array:
        raise NotImplementedError

    def _draws(self, key: Array, sample_shape: Shape) -> Array:
        raise NotImplementedError

    def _keep(self, categorical: Any, components: Any, count: int) -> None:
        if not isinstance(categorical, Categorical):
            found = type(categorical).__name__
            raise ArgumentTypeError(
                f"`categorical` is a {found}; pass `Categorical(probs=weights)`"
            )
        if (classes := categorical._given.shape[-1]) != count:
            raise ArgumentError(
                f"`categorical` has {classes} classes for {count} components; pass one for each"
            )
        self._set(categorical=categorical, components=components)
        rank = len(self.batch_shape)
        if isinstance(components, tuple):
            components = tuple(with_batch_rank(d, rank) for d in components)
        else:
            components = with_batch_rank(components, rank + 1)
        self._set(categorical=with_batch_rank(categorical, rank), components=components)

    def _checked_value(self, method: str, x: ArrayLike) -> Array:
        with error_context(f"{type(self).__name__}.{method}"):
            x = checked_event(x, self.event_shape)
            broadcast_shape(x=x.shape, distribution=self.batch_shape + self.event_shape)
        return x

    def _weights(self) -> Array:
        (categorical,), _ = prepared([self.categorical], [])
        return categorical._checked(categorical._chances())

    def _average(self, values: Array, event_rank: int) -> Array:
        weights = self._weights()
        weights = jnp.expand_dims(weights, range(weights.ndim, weights.ndim + event_rank))
        weights, values = unify_varying(jnp.broadcast_arrays(*widen_alike(weights, values)))
        return multiply_no_nan(weights, values).sum(-event_rank - 1)


class Mixture(_Mixed):
    """A mixture of a list of distributions of any families, with one event shape.

    Args:
        categorical: The weights, with one class for each component.

    Examples:
        >>> from fnops.distributions import Categorical, Mixture, Poisson
        >>> zero_inflated = Mixture(Categorical(probs=[0.25, 0.75]), [Poisson(0.0), Poisson(4.0)])
        >>> print(zero_inflated.mean())
        3.0
    """

    components: tuple[Distribution, ...]

    def __init__(self, categorical: Categorical, components: Sequence[Distribution]) -> None:
        with error_context("Mixture"):
            items = [
                checked_distribution(f"components[{i}]", item, of_arrays=True)
                for i, item in enumerate(as_list("components", components))
            ]
            if len(events := {(d.event_shape, frozenset(d._mesh_axes)) for d in items}) > 1:
                found = sorted((shape, sorted(axes, key=str)) for shape, axes in events)
                raise ArgumentError(
                    f"`components` differ in event shape or mesh axes: {found}; pass equal ones"
                )
            self._keep(categorical, tuple(items), len(items))

    @property
    def batch_shape(self) -> Shape:
        shapes = {f"components[{i}]": d.batch_shape for i, d in enumerate(self.components)}
        return broadcast_shape(categorical=self.categorical.batch_shape, **shapes)

    @property
    def event_shape(self) -> Shape:
        return self.components[0].event_shape

    @property
    def _is_discrete(self) -> bool:
        return any(d._is_discrete for d in self.components)

    @property
    def _mesh_axes(self) -> tuple[Hashable, ...]:
        return self.components[0]._mesh_axes

    def _with_entries(self, change: Callable[[Any], Any]) -> Distribution | None:
        return (
            self._replace(components=tuple(map(change, self.components))) if is_ours(self) else None
        )

    def _each(self, method: Callable[[Distribution, Array], Array], x: Array) -> Array:
        return _stacked(widen_alike(*(method(d, x) for d in self.components)), 0)

    def _statistics(self, method: Callable[[Distribution], Array]) -> Array:
        return _stacked(widen_alike(*map(method, self.components)), len(self.event_shape))

    def _draws(self, key: Array, sample_shape: Shape) -> Array:
        pairs = zip(self.components, jax.random.split(key, len(self.components)), strict=True)
        draws = [draw_for(self.batch_shape, d, key, sample_shape) for d, key in pairs]
        alike = len({x.dtype for x in draws}) == 1
        return _stacked(draws if alike else widen_alike(*draws), len(self.event_shape))


class MixtureSameFamily(_Mixed):
    """A mixture of the distributions along the last batch axis of `components`.

    Args:
        categorical: The weights, with one class for each component.

    Examples:
        >>> from fnops.distributions import Categorical, MixtureSameFamily, Normal
        >>> two = MixtureSameFamily(Categorical(probs=[0.5, 0.5]), Normal([-2.0, 2.0], 1.0))
        >>> print(two.batch_shape, two.variance())
        () 5.0
    """

    components: Distribution

    def __init__(self, categorical: Categorical, components: Distribution) -> None:
        with error_context("MixtureSameFamily"):
            components = checked_distribution("components", components, of_arrays=True)
            if not components.batch_shape:
                raise ArgumentError("`components` has no batch axis; give it one to mix over")
            self._keep(categorical, components, components.batch_shape[-1])

    def sample_and_log_prob(
        self, key: Array, sample_shape: SampleShape = ()
    ) -> tuple[Array, Array]:
        if (shared := _shared_bijector(self.components, len(self.event_shape))) is None:
            return super().sample_and_log_prob(key, sample_shape)
        before = MixtureSameFamily(self.categorical, shared[0])
        return Transformed(before, shared[1]).sample_and_log_prob(key, sample_shape)

    @property
    def batch_shape(self) -> Shape:
        return broadcast_shape(
            categorical=self.categorical.batch_shape, components=self.components.batch_shape[:-1]
        )

    @property
    def event_shape(self) -> Shape:
        return self.components.event_shape

    @property
    def _is_discrete(self) -> bool:
        return self.components._is_discrete

    @property
    def _mesh_axes(self) -> tuple[Hashable, ...]:
        return self.components._mesh_axes

    def _with_entries(self, change: Callable[[Any], Any]) -> Distribution | None:
        return self._replace(components=change(self.components)) if is_ours(self) else None

    def _each(self, method: Callable[[Distribution, Array], Array], x: Array) -> Array:
        return method(self.components, jnp.expand_dims(x, -len(self.event_shape) - 1))

    def _statistics(self, method: Callable[[Distribution], Array]) -> Array:
        return method(self.components)

    def _draws(self, key: Array, sample_shape: Shape) -> Array:
        shape = self.batch_shape + self.components.batch_shape[-1:]
        return draw_for(shape, self.components, key, sample_shape)


def _shared_bijector(d: Distribution, event_rank: int) -> tuple[Distribution, Bijector] | None:
    """Components that all pass through one bijector: their bases, and that bijector."""
    if type(d) is Independent:
        inner = _shared_bijector(d.distribution, event_rank)
        return inner and (d._replace(distribution=inner[0]), inner[1])
    if type(d) is not Transformed or d.batch_shape != d.distribution.batch_shape:
        return None
    axis = -event_rank - 1
    if any(jnp.shape(x)[axis] != 1 for x in jax.tree.leaves(d.bijector)):
        return None
    return d.distribution, jax.tree.map(lambda x: jnp.squeeze(x, axis), d.bijector)


def _stacked(arrays: list[Array], event_rank: int) -> Array:
    return jnp.stack(jnp.broadcast_arrays(*arrays), -event_rank - 1)


@jax.jit
def _log_mean_exp(categorical: Categorical, log_probs: Array) -> Array:
    """`log(sum(weights * exp(log_probs)))` over the last axis."""
    (categorical,), _ = prepared([categorical], [], log_probs.ndim - 1)
    parts = categorical._log_chances(), categorical._chances(), log_probs
    log_weights, weights, log_probs = unify_varying(jnp.broadcast_arrays(*widen_alike(*parts)))
    unused = log_weights == -jnp.inf
    terms = jnp.where(unused, -jnp.inf, log_weights + log_probs)
    top = lax.stop_gradient(terms).max(-1, keepdims=True)
    # A weight of 0 adds nothing, but the derivative in it is the component's share.
    unused_share = jnp.exp(jnp.minimum(subtract_max(log_probs, top), -min_exponent(top)))
    shares = jnp.where(unused, weights * unused_share, jnp.exp(subtract_max(terms, top)))
    impossible = top[..., 0] == -jnp.inf
    total = top[..., 0] + jnp.log(jnp.where(impossible, 1, shares.sum(-1)))
    return categorical._checked(total)
