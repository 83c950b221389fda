"""Distributions passed through a bijector: `log p(y) = log p(x) + log |dx / dy|`."""

import functools
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter
from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.promotion import promote
from fnops._core.shapes import broadcast_shape
from fnops.bijectors import Affine, Bijector, Chain, Inverse
from fnops.bijectors._composed import added_ndims
from fnops.bijectors._paths import InversePath, forward_path, inverse_path
from fnops.constraints import Constraint
from fnops.distributions._arguments import checked_distribution, checked_event, checked_sample_shape
from fnops.distributions._distribution import Distribution, SampleShape, Shape
from fnops.distributions._events import add_log_probs, sum_over_event
from fnops.distributions._unconstraining import support_of, unconstrained_log_prob
from fnops.distributions.combinators import _transformed_tails as tails
from fnops.distributions.combinators._batches import broadcast_draws, pad_batch_rank, sample_batch
from fnops.distributions.combinators._image import Image
from fnops.distributions.combinators._independent import Independent
from fnops.distributions.combinators._saturation import evaluate
from fnops.distributions.combinators._simplify import simplify


def _log_prob(d: "Transformed", path: InversePath) -> Array:
    """The change of variables."""
    log_det = d._sum_over_shards(path.log_det(len(d.distribution.event_shape)))
    return add_log_probs([d.distribution.log_prob(path.base_value), log_det])


class Transformed(Distribution):
    """The distribution of `bijector.forward(x)`, for `x` drawn from a continuous `distribution`.

    `log_prob` is -inf outside the bijector's range and at its ends, and draws stay inside. `cdf`
    needs a scalar event, and the other statistics a bijector made of `Affine` alone. To score its
    own draws, use `sample_and_log_prob`, which loses nothing where the bijector saturates.

    If the bijector's event has more axes than that of `distribution`, the last batch axes join the
    event, as under `Independent`.

    Examples:
        >>> from fnops.distributions import Normal, Transformed
        >>> positive = Transformed(Normal(0.0, 1.0), fnops.bijectors.Exp())
        >>> print(f"{positive.log_prob(1.0):.4f}", positive.log_prob(-1.0))
        -0.9189 -inf
    """

    distribution: Distribution
    bijector: Bijector

    def __init__(self, distribution: Distribution, bijector: Bijector) -> None:
        with error_context("Transformed"):
            distribution = checked_distribution("distribution", distribution, of_arrays=True)
            bijector = Bijector._check_is_bijector("bijector", bijector)
            if distribution._is_discrete:
                raise ArgumentTypeError(
                    "`distribution` is discrete, and a mass has no Jacobian; pass a continuous "
                    "one, or score `bijector.inverse(y)` yourself"
                )
            distribution = _with_event_for(bijector, distribution)
            _check_event_is_not_stretched(bijector, distribution)
            self._set(distribution=distribution, bijector=bijector)
            rank = len(self.batch_shape)
        self._set(
            distribution=pad_batch_rank(distribution, rank),
            bijector=bijector._padded_to_rank(rank + len(distribution.event_shape)),
            # Padding copies the parameters. `kl_divergence` reads the originals, to tell whether
            # two distributions share them. This is not a field, but pickles hold it.
            _as_given=bijector,
        )

    @property
    def batch_shape(self) -> Shape:
        shape = self._full_shape()
        return shape[: len(shape) - self._event_rank()]

    @property
    def event_shape(self) -> Shape:
        if not self.bijector.event_ndims:
            return self.distribution.event_shape
        return self._full_shape()[-self._event_rank() :]

    def log_prob(self, x: ArrayLike) -> Array:
        with error_context("Transformed.log_prob"):
            return evaluate(_log_prob, self, x)

    def cdf(self, x: ArrayLike) -> Array:
        with error_context("Transformed.cdf"):
            return evaluate(tails.cdf, self, x)

    def log_cdf(self, x: ArrayLike) -> Array:
        with error_context("Transformed.log_cdf"):
            return evaluate(tails.log_cdf, self, x, is_log_tail=True)

    def log_survival(self, x: ArrayLike) -> Array:
        with error_context("Transformed.log_survival"):
            return evaluate(tails.log_survival, self, x, is_log_tail=True)

    def sample(self, key: Array, sample_shape: SampleShape = ()) -> Array:
        base, links = simplify(self.distribution, self.bijector._links())
        with error_context("Transformed.sample"):
            x = sample_batch(base, self.batch_shape, key, checked_sample_shape(sample_shape))
        return forward_path(links, x).result

    def sample_and_log_prob(
        self, key: Array, sample_shape: SampleShape = ()
    ) -> tuple[Array, Array]:
        base, links = simplify(self.distribution, self.bijector._links())
        with error_context("Transformed.sample_and_log_prob"):
            draw = functools.partial(base.sample_and_log_prob, key)
            shape = checked_sample_shape(sample_shape)
            x, log_prob = broadcast_draws(draw, base.batch_shape, self.batch_shape, shape)
        path = forward_path(links, x)
        log_det = self._sum_over_shards(path.log_det(len(base.event_shape)))
        return path.result, add_log_probs([log_prob, -log_det])

    def mean(self) -> Array:
        return self._affine_bijector("mean").forward(self.distribution.mean())

    def mode(self) -> Array:
        return self._affine_bijector("mode").forward(self.distribution.mode())

    def variance(self) -> Array:
        variance = self.distribution.variance()
        ones = jnp.ones_like(variance)
        _, scale = jax.jvp(self._affine_bijector("variance").forward, (ones,), (ones,))
        return jnp.multiply(*promote(scale * scale, variance))

    def entropy(self) -> Array:
        log_det = self._affine_bijector("entropy").forward_log_det_jacobian(0.0)
        log_det = jnp.broadcast_to(log_det, self._full_shape())
        log_det = sum_over_event(log_det, len(self.event_shape), self._mesh_axes)
        return add_log_probs([self.distribution.entropy(), log_det])

    def _inverse_tails(self, log_cdf: Array, log_survival: Array) -> Array:
        return tails.quantile(self, log_cdf, log_survival)

    def _support_constraint(self) -> Constraint:
        base, bijector = self._form_for_support()
        return Image(support_of(base), bijector, len(base.event_shape), len(self.batch_shape))

    def _unconstrained_log_prob(self, u: Array) -> Array:
        # The support's bijector ends in this one's, whose log-det so cancels.
        log_prob = unconstrained_log_prob(self._form_for_support()[0], u)
        return jnp.broadcast_to(log_prob, jnp.broadcast_shapes(log_prob.shape, self.batch_shape))

    def _form_for_support(self) -> tuple[Distribution, Bijector]:
        """The base and the bijector, simplified unless the base's entries constrain each other."""
        if not support_of(self.distribution).bijector().event_ndims:
            base, links = simplify(self.distribution, self.bijector._links())
            if base is not self.distribution:
                return base, Chain(links[::-1])
        return self.distribution, self.bijector

    @property
    def _mesh_axes(self) -> tuple[Hashable, ...]:
        return self.distribution._mesh_axes

    @property
    def _is_smooth_scalar(self) -> bool:
        return type(self) is Transformed and self.distribution._is_smooth_scalar

    def _full_shape(self) -> Shape:
        """The batch shape, followed by the event shape."""
        base = self.distribution
        return self.bijector._forward_shape(base.batch_shape + base.event_shape)

    def _event_rank(self) -> int:
        return len(self.distribution.event_shape) + added_ndims(self.bijector)

    def _sum_over_shards(self, x: Array) -> Array:
        return sum_over_event(x, 0, self._mesh_axes)

    def _bijector_without_axis(self, event_rank: int) -> Bijector | None:
        """The bijector without the axis before the last `event_rank`, unless it varies there."""
        if self.bijector.event_ndims:
            return None
        if any(shape[-event_rank - 1] != 1 for shape in self.bijector._broadcast_parameters()):
            return None

        def squeeze(x: Any, extra: int) -> Array:
            return jnp.squeeze(x, -event_rank - 1 - extra)

        return self.bijector._map_broadcast_leaves(squeeze)

    def _affine_bijector(self, statistic: str) -> Bijector:
        """The bijector. It raises unless that is affine, since `statistic` then has no formula."""
        for link in self.bijector._links():
            if type(link.bijector if isinstance(link, Inverse) else link) is not Affine:
                self._raise_not_implemented(statistic)
        return self.bijector

    def _inverse_path(self, x: ArrayLike, *, margin: bool = False) -> InversePath:
        y = parameter("x", checked_event(x, self.event_shape))
        broadcast_shape(x=y.shape, distribution=self._full_shape())
        return inverse_path(self.bijector._links(), y, margin=margin)


def _with_event_for(bijector: Bijector, d: Distribution) -> Distribution:
    """Takes as many batch axes into the event as `bijector` needs."""
    missing = bijector.event_ndims - len(d.event_shape)
    if missing > 0 and missing > len(d.batch_shape):
        raise ArgumentError(
            f"`bijector` acts on events of rank {bijector.event_ndims}, but a draw from "
            f"`distribution` has shape {d.batch_shape + d.event_shape}; give it the event's shape, "
            "as in `Independent(Normal(0., 1.).expand(3), 1)`"
        )
    return Independent(d, missing) if missing > 0 else d


def _check_event_is_not_stretched(bijector: Bijector, d: Distribution) -> None:
    """Raises if a link's parameters would broadcast an axis of the event to a larger size."""
    shape, rank = d.batch_shape + d.event_shape, len(d.event_shape)
    for link in bijector._links():
        event, shape = shape[len(shape) - rank :], link._forward_shape(shape)
        rank += added_ndims(link)
        outer = len(event) - link.event_ndims
        if shape[len(shape) - rank :][:outer] != event[:outer]:
            raise ArgumentError(
                f"`bijector` would stretch the event's shape {event} to the end of {shape}; give "
                "`distribution` that shape"
            )
