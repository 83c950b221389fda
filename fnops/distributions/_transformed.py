"""Distributions passed through a bijector."""

from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.errors import ArgumentError, ArgumentTypeError, blame
from fnops._core.shapes import broadcast_shape, padded, same_rank
from fnops._core.values import masked
from fnops.bijectors._affine import Affine
from fnops.bijectors._bijector import Bijector, aligned, checked_bijector
from fnops.bijectors._composed import Inverse, wide_input
from fnops.bijectors._ratio import Path
from fnops.distributions._arguments import checked_distribution, checked_event, checked_sample_shape
from fnops.distributions._distribution import Distribution, SampleShape, Shape
from fnops.distributions._events import added, draw_for, summed, with_batch_rank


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
        bijector = padded(self.bijector, len(self._shape()))
        self._set(
            distribution=with_batch_rank(distribution, len(self.batch_shape)), bijector=bijector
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
            path, beyond = self._way_back(x)
            steps = zip(path.links, path.values, strict=False)
            log_dets = [link.inverse_log_det_jacobian(y) for link, y in steps]
            log_det = added([unless_beyond(beyond, path.values[-1]), *log_dets])
            return added([self.distribution.log_prob(path.values[-1]), self._over_event(log_det)])

    def sample(self, key: Array, sample_shape: SampleShape = ()) -> Array:
        with blame("Transformed.sample"):
            x = draw_for(
                self.batch_shape, self.distribution, key, checked_sample_shape(sample_shape)
            )
        for link in self.bijector._links():
            x = _off_the_ends(link.forward(x), *link._range())
        if any(link._range()[0] > -jnp.inf for link in self.bijector._links()[:-1]):
            for _ in range(2):  # A later link may have rounded the draw back to an end.
                fixed = lax.stop_gradient(x)
                beyond = lax.stop_gradient(self)._way_back(fixed)[1]
                inwards = jnp.where(beyond < 0, jnp.inf, -jnp.inf).astype(x.dtype)
                x += masked(beyond != 0, jnp.nextafter(fixed, inwards) - fixed)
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
            path, beyond = self._way_back(x)
        below = self.distribution.cdf(path.values[-1])
        for link in self.bijector._links():
            increases, below = same_rank(jnp.asarray(link._increases()), below)
            below = jnp.where(increases, below, 1 - below)
        return jnp.where(beyond == 0, below, (beyond > 0).astype(below.dtype) + 0 * below)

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

    def _way_back(self, x: ArrayLike) -> tuple[Path, Array]:
        """The path of `x`, with stand-ins where it is out of range; and there its side, -1 or 1."""
        y = wide_input("x", checked_event(x, self.event_shape))
        broadcast_shape(x=y.shape, distribution=self._shape())
        path, beyond, sign = Path(self.bijector._links()[::-1], []), jnp.int8(0), jnp.int8(1)
        for link in path.links:
            (low, high), increases = link._range(), jnp.asarray(link._increases())
            y, beyond, sign, increases = same_rank(y, beyond, sign, increases)
            side = (y >= high).astype(jnp.int8) - (y <= low).astype(jnp.int8)
            beyond += (beyond == 0).astype(jnp.int8) * side * sign
            path.values.append(jnp.where(side == 0, y, 0.5))
            y = _off_the_ends(link.inverse(path.values[-1]), *link._domain())
            sign = jnp.where(increases, sign, -sign)
        path.values.append(y)
        return path, jnp.broadcast_to(beyond, y.shape)

    def _affine(self, statistic: str) -> Bijector:
        for link in self.bijector._links():
            if type(link.bijector if isinstance(link, Inverse) else link) is not Affine:
                self._lacks(statistic)
        return self.bijector


def unless_beyond(beyond: Array, like: Array) -> Array:
    """0 within the range, and -inf outside."""
    return jnp.where(beyond == 0, 0, -jnp.inf).astype(like.dtype)


def _off_the_ends(y: Array, low: float, high: float) -> Array:
    """`y`, moved to the nearest number inside the range if it has rounded to an end."""
    if low == -jnp.inf:
        return y
    info = jnp.finfo(y.dtype)
    inner_low = info.tiny if low == 0 else low * (1 - float(info.epsneg))
    return jnp.clip(y, inner_low, min(high * (1 - float(info.epsneg)), float(info.max)))
