"""Distributions passed through a bijector."""

from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.errors import ArgumentError, ArgumentTypeError, blame
from fnops._core.shapes import broadcast_shape, same_rank
from fnops.bijectors._affine import Affine
from fnops.bijectors._bijector import Bijector, aligned, checked_bijector
from fnops.bijectors._composed import Inverse, wide_input
from fnops.distributions._arguments import checked_distribution, checked_event, checked_sample_shape
from fnops.distributions._distribution import Distribution, SampleShape, Shape
from fnops.distributions._events import added, draw_for, summed


class Transformed(Distribution):
    """The distribution of `bijector.forward(x)`, for `x` drawn from a continuous `distribution`.

    `log_prob` is -inf outside the bijector's range and at its ends, and draws stay inside. `cdf`
    needs a scalar event, and the other statistics a bijector made of `Affine` alone.

    Examples:
        >>> from fnops.distributions import Normal, Transformed
        >>> positive = Transformed(Normal(0.0, 1.0), fnops.bijectors.Exp())
        >>> print(f"{positive.log_prob(1.0):.4f}", positive.log_prob(-1.0))
        -0.9189 -inf
    """

    distribution: Distribution
    bijector: Bijector

    def __init__(self, distribution: Distribution, bijector: Bijector) -> None:
        with blame("Transformed"):
            distribution = checked_distribution("distribution", distribution, of_arrays=True)
            self._set(distribution=distribution, bijector=checked_bijector("bijector", bijector))
            if distribution._is_discrete:
                raise ArgumentTypeError(
                    "`distribution` is discrete, and a mass has no Jacobian; pass a continuous "
                    "one, or score `bijector.inverse(y)` yourself"
                )
            if self._shape()[len(self.batch_shape) :] != self.event_shape:
                raise ArgumentError(
                    f"`bijector` would stretch the event's shape {self.event_shape} to the end of "
                    f"{self._shape()}; give `distribution` that shape"
                )

    @property
    def batch_shape(self) -> Shape:
        shape = self._shape()
        return shape[: len(shape) - len(self.event_shape)]

    @property
    def event_shape(self) -> Shape:
        return self.distribution.event_shape

    def log_prob(self, x: ArrayLike) -> Array:
        with blame("Transformed.log_prob"):
            x, beyond = self._within_range(x)
            log_det = jnp.where(beyond != 0, -jnp.inf, self.bijector.inverse_log_det_jacobian(x))
            base = self.distribution.log_prob(self.bijector.inverse(x))
            return added([base, self._over_event(log_det)])

    def sample(self, key: Array, sample_shape: SampleShape = ()) -> Array:
        with blame("Transformed.sample"):
            x = draw_for(
                self.batch_shape, self.distribution, key, checked_sample_shape(sample_shape)
            )
        for link in self.bijector._links():
            x = _off_the_ends(link.forward(x), *link._range())
        return x

    def mean(self) -> Array:
        return self._affine("mean").forward(self.distribution.mean())

    def mode(self) -> Array:
        return self._affine("mode").forward(self.distribution.mode())

    def variance(self) -> Array:
        variance = self.distribution.variance()
        ones = jnp.ones_like(variance)
        _, scale = jax.jvp(self._affine("variance").forward, (ones,), (ones,))
        return jnp.multiply(*aligned(scale * scale, variance))

    def entropy(self) -> Array:
        log_det = self._affine("entropy").forward_log_det_jacobian(0.0)
        log_det = self._over_event(jnp.broadcast_to(log_det, self._shape()))
        return added([self.distribution.entropy(), log_det])

    def cdf(self, x: ArrayLike) -> Array:
        with blame("Transformed.cdf"):
            x, beyond = self._within_range(x)
        below = self.distribution.cdf(self.bijector.inverse(x))
        for link in self.bijector._links():
            increases, below = same_rank(jnp.asarray(link._increases()), below)
            below = jnp.where(increases, below, 1 - below)
        return jnp.where(beyond == 0, below, (beyond > 0).astype(below.dtype))

    @property
    def _mesh_axes(self) -> tuple[Hashable, ...]:
        return self.distribution._mesh_axes

    def _shape(self) -> Shape:
        """The batch's shape, and then the event's."""
        own = self.distribution.batch_shape + self.event_shape
        leaves = (jnp.shape(leaf) for leaf in jax.tree.leaves(self.bijector))
        shapes = {f"bijector's parameter {i}": shape for i, shape in enumerate(leaves)}
        return broadcast_shape(distribution=own, **shapes)

    def _over_event(self, log_det: Array) -> Array:
        return summed(log_det, len(self.event_shape), self._mesh_axes)

    def _within_range(self, x: ArrayLike) -> tuple[Array, Array]:
        """`x`, with a stand-in where it is out of range, and there -1 or 1 for below or above."""
        x = wide_input("x", checked_event(x, self.event_shape))
        broadcast_shape(x=x.shape, distribution=self._shape())
        links = lax.stop_gradient(self.bijector)._links()
        y, beyond, sign = lax.stop_gradient(x), jnp.zeros_like(x, jnp.int8), jnp.int8(1)
        for link in links[::-1]:
            (low, high), (y, beyond, sign) = link._range(), same_rank(y, beyond, sign)
            side = (y >= high).astype(jnp.int8) - (y <= low).astype(jnp.int8)
            beyond = beyond + (beyond == 0).astype(jnp.int8) * side * sign
            increases, sign = same_rank(jnp.asarray(link._increases()), sign)
            y, sign = link.inverse(y), jnp.where(increases, sign, -sign)
        stand_in = jnp.asarray(0.5, y.dtype)
        for link in links:
            stand_in = link.forward(stand_in)
            stand_in = jnp.where(jnp.isfinite(stand_in), stand_in, 0.5)
        beyond, x, stand_in = same_rank(beyond, *aligned(x, stand_in))
        x = jnp.where(beyond == 0, x, stand_in)
        return x, jnp.broadcast_to(beyond, x.shape)

    def _affine(self, statistic: str) -> Bijector:
        for link in self.bijector._links():
            if type(link.bijector if isinstance(link, Inverse) else link) is not Affine:
                self._lacks(statistic)
        return self.bijector


def _off_the_ends(y: Array, low: float, high: float) -> Array:
    """`y`, moved to the nearest number inside the range if it has rounded to an end."""
    info = jnp.finfo(y.dtype)
    inner_low = info.tiny if low == 0 else max(low * (1 - float(info.epsneg)), float(info.min))
    return jnp.clip(y, inner_low, min(high * (1 - float(info.epsneg)), float(info.max)))
