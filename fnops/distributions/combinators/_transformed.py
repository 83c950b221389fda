"""Distributions passed through a bijector."""

import functools
from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.shapes import broadcast_shape, pad_rank, same_rank
from fnops._core.values import nan_unless
from fnops.bijectors._affine import Affine
from fnops.bijectors._bijector import Bijector, aligned, checked_bijector
from fnops.bijectors._composed import Chain, Inverse, wide_input
from fnops.bijectors._paths import Path, is_bounded, way_back, way_forward
from fnops.bijectors._shortcuts import loses_digits, shortcut, undone_by, with_shortcuts
from fnops.distributions._arguments import checked_distribution, checked_event, checked_sample_shape
from fnops.distributions._distribution import Distribution, SampleShape, Shape
from fnops.distributions._events import added, draw_for, for_batch, summed, with_batch_rank
from fnops.distributions.combinators._log_space import in_log_space, is_flat_at_ends

_ROUNDED_TO_AN_END = (
    "Transformed: the bijector's inverse rounds to an end of its range, where the density is "
    "steep; write the distribution of the unconstrained value, or use float64"
)


class Transformed(Distribution):
    """The distribution of `bijector.forward(x)`, for `x` drawn from a continuous `distribution`.

    `log_prob` is -inf outside the bijector's range and at its ends, and draws stay inside. `cdf`
    needs a scalar event, and the other statistics a bijector made of `Affine` alone. To score its
    own draws, use `sample_and_log_prob`, which loses nothing where the bijector saturates.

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
        self._set(
            distribution=with_batch_rank(distribution, len(self.batch_shape)),
            bijector=pad_rank(bijector, len(self._shape())),
            _as_given=bijector,  # No field. By it, `kl_divergence` knows shared parameters.
        )

    @property
    def batch_shape(self) -> Shape:
        shape = self._shape()
        return shape[: len(shape) - len(self.event_shape)]

    @property
    def event_shape(self) -> Shape:
        return self.distribution.event_shape

    def log_prob(self, x: ArrayLike) -> Array:
        with error_context("Transformed.log_prob"):
            return self._at(x, Transformed._log_prob)

    def sample(self, key: Array, sample_shape: SampleShape = ()) -> Array:
        base, links = simplified(self)
        with error_context("Transformed.sample"):
            x = draw_for(self.batch_shape, base, key, checked_sample_shape(sample_shape))
        return way_forward(links, x)[-1]

    def sample_and_log_prob(
        self, key: Array, sample_shape: SampleShape = ()
    ) -> tuple[Array, Array]:
        base, links = simplified(self)
        with error_context("Transformed.sample_and_log_prob"):
            draw = functools.partial(base.sample_and_log_prob, key)
            x, log_prob = for_batch(
                self.batch_shape, base, draw, checked_sample_shape(sample_shape)
            )
        *values, y = way_forward(links, x)
        log_dets = [
            -link.forward_log_det_jacobian(x) for link, x in zip(links, values, strict=True)
        ]
        return y, added([log_prob, self._over_event(added([jnp.zeros_like(y), *log_dets]))])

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
        with error_context("Transformed.cdf"):
            return self._at(x, Transformed._cdf)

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

    def _log_prob(self, path: Path, beyond: Array) -> Array:
        steps = zip(path.links, path.values, strict=False)
        log_dets = [link.inverse_log_det_jacobian(y) for link, y in steps]
        log_det = added([unless_beyond(beyond, path.values[-1]), *log_dets])
        return added([self.distribution.log_prob(path.values[-1]), self._over_event(log_det)])

    def _cdf(self, path: Path, beyond: Array) -> Array:
        x = path.values[-1]
        if self.distribution._is_smooth_scalar and jax.tree.leaves(path.links):
            # An infinite slope on the support's edge would make NaN of the links' gradients.
            steep = lax.stop_gradient(self.distribution).log_prob(lax.stop_gradient(x)) == jnp.inf
            held = way_back(lax.stop_gradient(path.links[::-1]), path.values[0])[0].values[-1]
            x = jnp.where(*same_rank(steep, held, x))
        below, increases = self.distribution.cdf(x), jnp.array(True)
        for link in path.links:
            increases = jnp.equal(*same_rank(increases, jnp.asarray(link._increases())))
        increases, below = same_rank(increases, below)
        below = jnp.where(increases, below, 1 - below)
        return jnp.where(beyond == 0, below, (beyond > 0).astype(below.dtype) + 0 * below)

    def _at(self, x: ArrayLike, function: Callable[["Transformed", Path, Array], Array]) -> Array:
        """`function` of the way back from `x`, taken so that no inverse rounds to an end."""
        d = self._lossless()
        path, beyond = d._way_back(x)
        value = function(d, path, beyond)
        if not d._depends_on_ends():
            return value
        if (other := d._with(*simplified(d)))._is_lossy():
            return jnp.where(d._nears_an_end(path), function(other, *other._way_back(x)), value)
        # What is left has no better way. Its value must not depend on where the inverse stopped.
        d, x = lax.stop_gradient((d, checked_event(x, self.event_shape)))
        rounded, moved = lax.stop_gradient(value), function(d, *d._way_back(x, wide=True))
        in_doubt = d._anywhere(path.is_at_an_end()) | (d._nears_an_end(path) & jnp.isinf(rounded))
        agree = jnp.isclose(rounded, moved, rtol=1e-6, atol=3e-4) | (moved < -1e12)
        unsure = in_doubt & ~agree
        return nan_unless(~unsure, value, _ROUNDED_TO_AN_END)

    def _with(self, distribution: Distribution, links: list[Bijector]) -> "Transformed":
        return self._replace(distribution=distribution, bijector=Chain(links[::-1]))

    def _lossless(self) -> "Transformed":
        """The simplified distribution, unless that has fewer digits away from the ends."""
        if not any(is_bounded(link._domain()) for link in self.bijector._links()):
            return self
        d = self._with(*simplified(self))
        return self if d._is_lossy() else d

    def _is_lossy(self) -> bool:
        return loses_digits(self.bijector._links())

    def _depends_on_ends(self) -> bool:
        """Whether it can matter how close to an end of its range an inverse has come."""
        links = self.bijector._links()[is_flat_at_ends(self.distribution) :]
        return any(is_bounded(link._domain()) for link in links)

    def _nears_an_end(self, path: Path) -> Array:
        return self._anywhere(path.nears_an_end())

    def _anywhere(self, flags: Array) -> Array:
        return self._over_event(flags.astype(jnp.float32)) > 0

    def _way_back(self, x: ArrayLike, wide: bool = False) -> tuple[Path, Array]:
        y = wide_input("x", checked_event(x, self.event_shape))
        broadcast_shape(x=y.shape, distribution=self._shape())
        return way_back(self.bijector._links(), y, wide)

    @property
    def _is_smooth_scalar(self) -> bool:
        return type(self) is Transformed and self.distribution._is_smooth_scalar

    def _affine(self, statistic: str) -> Bijector:
        for link in self.bijector._links():
            if type(link.bijector if isinstance(link, Inverse) else link) is not Affine:
                self._lacks(statistic)
        return self.bijector


def unless_beyond(beyond: Array, like: Array) -> Array:
    """0 within the range, and -inf outside."""
    return jnp.where(beyond == 0, 0, -jnp.inf).astype(like.dtype)


def simplified(d: Transformed) -> tuple[Distribution, list[Bijector]]:
    """A base and links that make the same distribution, with fewer bounded values on the way.

    The log of a Gamma, for one, is a family of its own, whose draws and log-probs never underflow.
    """
    base, links = d.distribution, d.bijector._links()
    while links and undone_by(links[0]) and type(base) is Transformed:
        base, links = base.distribution, base.bijector._links() + links
    if links and undone_by(links[0]):
        inside = functools.partial(Transformed, bijector=links[0])
        if (pushed := base._with_entries(inside)) is not None:
            base, links = pushed, links[1:]
        elif (unbounded := in_log_space(base)) and shortcut(unbounded[1], links[0]) is not None:
            base, links = unbounded[0], [unbounded[1], *links]
    return base, with_shortcuts(links)
