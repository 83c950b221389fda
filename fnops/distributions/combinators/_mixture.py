"""Mixtures: `p(x) = sum(weights[k] * p_k(x))`."""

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
from fnops._special.arithmetic import multiply_no_nan
from fnops._special.corrected import clip_probability
from fnops._special.exponentials import min_exponent, subtract_max
from fnops._special.log_space import LogTails
from fnops.bijectors import Bijector
from fnops.constraints import Constraint
from fnops.distributions._arguments import checked_distribution, checked_event, checked_sample_shape
from fnops.distributions._distribution import Distribution, SampleShape, Shape, is_built_in
from fnops.distributions._parameters import promote_families
from fnops.distributions._unconstraining import unconstrained_log_prob
from fnops.distributions.combinators._batches import pad_batch_rank, sample_batch
from fnops.distributions.combinators._expanded import with_copied_parameters
from fnops.distributions.combinators._independent import Independent
from fnops.distributions.combinators._mixture_weights import with_weight_gradient
from fnops.distributions.combinators._supports import hull, shared_support
from fnops.distributions.combinators._transformed import Transformed
from fnops.distributions.discrete._categorical import Categorical


@jax.jit
def _mixture_log_prob(categorical: Categorical, log_probs: Array) -> Array:
    """`logsumexp(log(weights) + log_probs)` over the last axis."""
    (categorical,), _ = promote_families([categorical], [], log_probs.ndim - 1)
    arrays = categorical._log_probabilities(), categorical._probabilities(), log_probs
    log_weights, weights, log_probs = unify_varying(jnp.broadcast_arrays(*widen_alike(*arrays)))
    zero_weight = log_weights == -jnp.inf
    terms = jnp.where(zero_weight, -jnp.inf, log_weights + log_probs)
    max_term = lax.stop_gradient(terms).max(-1, keepdims=True)
    # A weight of 0 adds nothing, but it has a derivative. So it stays a factor, outside the `exp`.
    density = jnp.exp(jnp.minimum(subtract_max(log_probs, max_term), -min_exponent(max_term)))
    scaled = jnp.where(zero_weight, weights * density, jnp.exp(subtract_max(terms, max_term)))
    impossible = max_term[..., 0] == -jnp.inf
    total = max_term[..., 0] + jnp.log(jnp.where(impossible, 1, scaled.sum(-1)))
    return categorical._nan_if_invalid(total)


@jax.jit
def _mixture_tails(categorical: Categorical, tails: LogTails) -> LogTails:
    return LogTails(*(_mixture_log_prob(categorical, tail) for tail in tails)).from_smaller()


class _MixtureBase(Distribution):
    """The formulas of both mixtures, which differ only in how they hold their components."""

    categorical: Categorical
    components: Any

    def log_prob(self, x: ArrayLike) -> Array:
        x = self._checked_value("log_prob", x)
        return _mixture_log_prob(
            self.categorical, self._component_values(lambda d, x: d.log_prob(x), x)
        )

    def cdf(self, x: ArrayLike) -> Array:
        x = self._checked_value("cdf", x)
        return clip_probability(
            self._weighted_mean(self._component_values(lambda d, x: d.cdf(x), x), 0)
        )

    def log_cdf(self, x: ArrayLike) -> Array:
        return self._mixed_tails("log_cdf", x).lower

    def log_survival(self, x: ArrayLike) -> Array:
        return self._mixed_tails("log_survival", x).upper

    def sample(self, key: Array, sample_shape: SampleShape = ()) -> Array:
        with error_context(f"{type(self).__name__}.sample"):
            choice_key, draw_key = jax.random.split(checked_key(key))
            sample_shape = checked_sample_shape(sample_shape)
        choices = sample_batch(self.categorical, self.batch_shape, choice_key, sample_shape)
        draws = self._component_draws(draw_key, sample_shape)
        choices = jnp.expand_dims(choices, range(choices.ndim, draws.ndim))
        axis = draws.ndim - len(self.event_shape) - 1
        draw = masked(lax.broadcasted_iota(jnp.int32, draws.shape, axis) == choices, draws)
        # Invalid weights make the choice -1.
        invalid = -1 if jnp.issubdtype(draws.dtype, jnp.integer) else jnp.nan
        draw = jnp.where(choices.squeeze(axis) < 0, invalid, draw.sum(axis, draws.dtype))
        return with_weight_gradient(self, draw)

    def mean(self) -> Array:
        return self._weighted_mean(
            self._component_statistics(lambda d: d.mean()), len(self.event_shape)
        )

    def variance(self) -> Array:
        # This is the law of total variance.
        rank, means = len(self.event_shape), self._component_statistics(lambda d: d.mean())
        centre = jnp.expand_dims(self._weighted_mean(means, rank), -rank - 1)
        variances = self._component_statistics(lambda d: d.variance())
        means, centre, variances = same_rank(*widen_alike(means, centre, variances))
        return self._weighted_mean(variances + jnp.square(means - centre), rank)

    def _log_tails(self, x: Array) -> LogTails:
        return self._mixed_tails("cdf", x)

    def _mixed_tails(self, method: str, x: ArrayLike) -> LogTails:
        x = self._checked_value(method, x)
        return _mixture_tails(self.categorical, self._component_tails(x))

    def _support_constraint(self) -> Constraint:
        if (shared := shared_support(self._parts)) is not None:
            return shared
        is_batched = not isinstance(self.components, tuple)
        return hull(self._parts, len(self.event_shape), over_last_batch_axis=is_batched)

    def _unconstrained_log_prob(self, u: Array) -> Array | None:
        if self._is_discrete or (support := shared_support(self._parts)) is None:
            return None
        if isinstance(self.components, tuple):
            log_probs = self._component_values(unconstrained_log_prob, u)
        else:
            bijector = support.bijector()
            ndims = len(self.event_shape) - bijector._output_ndims() + bijector.event_ndims
            log_probs = unconstrained_log_prob(self.components, jnp.expand_dims(u, -ndims - 1))
        return _mixture_log_prob(self.categorical, log_probs)

    @property
    def _parts(self) -> tuple[Distribution, ...]:
        return self.components if isinstance(self.components, tuple) else (self.components,)

    # A subclass defines these four. Each result has the axes `(..., component, *event)`.

    def _component_tails(self, x: Array) -> LogTails:
        raise NotImplementedError

    def _component_values(self, method: Callable[[Distribution, Array], Array], x: Array) -> Array:
        raise NotImplementedError

    def _component_statistics(self, method: Callable[[Distribution], Array]) -> Array:
        raise NotImplementedError

    def _component_draws(self, key: Array, sample_shape: Shape) -> Array:
        raise NotImplementedError

    def _set_fields(self, categorical: Any, components: Any, count: int) -> None:
        """Checks the weights against the `count` components, and gives both one batch rank."""
        if not isinstance(categorical := with_copied_parameters(categorical), Categorical):
            got = type(categorical).__name__
            raise ArgumentTypeError(f"`categorical` is a {got}; pass `Categorical(probs=weights)`")
        if (classes := categorical._logits_or_probs.shape[-1]) != count:
            raise ArgumentError(
                f"`categorical` has {classes} classes for {count} components; pass one for each"
            )
        self._set(categorical=categorical, components=components)
        rank = len(self.batch_shape)
        if isinstance(components, tuple):
            components = tuple(pad_batch_rank(d, rank) for d in components)
        else:
            components = pad_batch_rank(components, rank + 1)
        self._set(categorical=pad_batch_rank(categorical, rank), components=components)

    def _checked_value(self, method: str, x: ArrayLike) -> Array:
        with error_context(f"{type(self).__name__}.{method}"):
            x = checked_event(x, self.event_shape)
            broadcast_shape(x=x.shape, distribution=self.batch_shape + self.event_shape)
        return x

    def _weights(self) -> Array:
        (categorical,), _ = promote_families([self.categorical], [])
        return categorical._nan_if_invalid(categorical._probabilities())

    def _weighted_mean(self, values: Array, event_rank: int) -> Array:
        weights = self._weights()
        weights = jnp.expand_dims(weights, range(weights.ndim, weights.ndim + event_rank))
        weights, values = unify_varying(jnp.broadcast_arrays(*widen_alike(weights, values)))
        return multiply_no_nan(weights, values).sum(-event_rank - 1)


class Mixture(_MixtureBase):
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
                got = sorted((shape, sorted(axes, key=str)) for shape, axes in events)
                raise ArgumentError(
                    f"`components` differ in event shape or mesh axes: {got}; pass equal ones"
                )
            self._set_fields(categorical, tuple(items), len(items))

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

    def _map_components(self, function: Callable[[Any], Any]) -> Distribution | None:
        if not is_built_in(self):
            return None
        return self._replace(components=tuple(map(function, self.components)))

    def _component_tails(self, x: Array) -> LogTails:
        sides = zip(*(d._log_tails(x) for d in self.components), strict=True)
        return LogTails(*(_stack_components(widen_alike(*side), 0) for side in sides))

    def _component_values(self, method: Callable[[Distribution, Array], Array], x: Array) -> Array:
        return _stack_components(widen_alike(*(method(d, x) for d in self.components)), 0)

    def _component_statistics(self, method: Callable[[Distribution], Array]) -> Array:
        return _stack_components(widen_alike(*map(method, self.components)), len(self.event_shape))

    def _component_draws(self, key: Array, sample_shape: Shape) -> Array:
        pairs = zip(self.components, jax.random.split(key, len(self.components)), strict=True)
        draws = [sample_batch(d, self.batch_shape, key, sample_shape) for d, key in pairs]
        same_dtype = len({x.dtype for x in draws}) == 1
        return _stack_components(
            draws if same_dtype else widen_alike(*draws), len(self.event_shape)
        )


class MixtureSameFamily(_MixtureBase):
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
            self._set_fields(categorical, components, components.batch_shape[-1])

    def sample_and_log_prob(
        self, key: Array, sample_shape: SampleShape = ()
    ) -> tuple[Array, Array]:
        if (shared := _shared_bijector(self.components, len(self.event_shape))) is None:
            return super().sample_and_log_prob(key, sample_shape)
        # With the bijector outside the mixture, the draws are scored before it can saturate.
        bases, bijector = shared
        mixture = MixtureSameFamily(self.categorical, bases)
        return Transformed(mixture, bijector).sample_and_log_prob(key, sample_shape)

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

    def _map_components(self, function: Callable[[Any], Any]) -> Distribution | None:
        return self._replace(components=function(self.components)) if is_built_in(self) else None

    def _component_tails(self, x: Array) -> LogTails:
        return self.components._log_tails(x[..., None])

    def _component_values(self, method: Callable[[Distribution, Array], Array], x: Array) -> Array:
        return method(self.components, jnp.expand_dims(x, -len(self.event_shape) - 1))

    def _component_statistics(self, method: Callable[[Distribution], Array]) -> Array:
        return method(self.components)

    def _component_draws(self, key: Array, sample_shape: Shape) -> Array:
        shape = self.batch_shape + self.components.batch_shape[-1:]
        return sample_batch(self.components, shape, key, sample_shape)


def _shared_bijector(d: Distribution, event_rank: int) -> tuple[Distribution, Bijector] | None:
    """If all components pass through one bijector, returns their bases and that bijector."""
    if type(d) is Independent:
        inner = _shared_bijector(d.distribution, event_rank)
        return inner and (d._replace(distribution=inner[0]), inner[1])
    if type(d) is not Transformed or d.batch_shape != d.distribution.batch_shape:
        return None
    axis = -event_rank - 1
    if any(jnp.shape(x)[axis] != 1 for x in jax.tree.leaves(d.bijector)):
        return None
    return d.distribution, jax.tree.map(lambda x: jnp.squeeze(x, axis), d.bijector)


def _stack_components(arrays: list[Array], event_rank: int) -> Array:
    return jnp.stack(jnp.broadcast_arrays(*arrays), -event_rank - 1)
