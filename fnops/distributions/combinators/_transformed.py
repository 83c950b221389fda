"""Distributions passed through a bijector: `log p(y) = log p(x) + log |dx / dy|`."""

import functools
from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.promotion import at_least_float32, promote
from fnops._core.shapes import broadcast_shape, pad_rank, same_rank
from fnops._core.values import nan_unless
from fnops.bijectors import Affine, Bijector, Chain, Inverse
from fnops.distributions._arguments import checked_distribution, checked_event, checked_sample_shape
from fnops.distributions._distribution import Distribution, SampleShape, Shape
from fnops.distributions._events import add_log_probs, sum_over_event
from fnops.distributions.combinators._batches import broadcast_draws, pad_batch_rank, sample_batch
from fnops.distributions.combinators._log_space import in_log_space, is_flat_at_ends
from fnops.distributions.combinators._paths import (
    InversePath,
    forward_path,
    inverse_path,
    is_bounded,
)
from fnops.distributions.combinators._simplify import fuse_links, fuse_pair, unconstrains


def _log_prob(d: "Transformed", path: InversePath) -> Array:
    """The change of variables."""
    steps = zip(path.links, path.values, strict=False)
    log_dets = [link.inverse_log_det_jacobian(y) for link, y in steps]
    log_det = add_log_probs([path.range_penalty(), *log_dets])
    return add_log_probs([d.distribution.log_prob(path.base_value), d._sum_over_event(log_det)])


def _cdf(d: "Transformed", path: InversePath) -> Array:
    """The base's cdf if the bijector increases, and otherwise 1 minus that."""
    x = path.base_value
    if d.distribution._is_smooth_scalar and jax.tree.leaves(path.links):
        # An infinite density on the support's edge would make NaN of the links' gradients.
        is_pole = lax.stop_gradient(d.distribution).log_prob(lax.stop_gradient(x)) == jnp.inf
        constant_links = lax.stop_gradient(path.links[::-1])
        x = jnp.where(
            *same_rank(is_pole, inverse_path(constant_links, path.values[0]).base_value, x)
        )
    cdf, increases = d.distribution.cdf(x), jnp.array(True)
    for link in path.links:
        increases = jnp.equal(*same_rank(increases, jnp.asarray(link._forward_increases())))
    increases, cdf = same_rank(increases, cdf)
    cdf = jnp.where(increases, cdf, 1 - cdf)
    # `0 * cdf` keeps the NaN of invalid parameters outside the range too.
    return jnp.where(path.side == 0, cdf, (path.side > 0).astype(cdf.dtype) + 0 * cdf)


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
            bijector = Bijector._check_is_bijector("bijector", bijector)
            self._set(distribution=distribution, bijector=bijector)
            if distribution._is_discrete:
                raise ArgumentTypeError(
                    "`distribution` is discrete, and a mass has no Jacobian; pass a continuous "
                    "one, or score `bijector.inverse(y)` yourself"
                )
            shape = self._full_shape()
            if shape[len(self.batch_shape) :] != self.event_shape:
                raise ArgumentError(
                    f"`bijector` would stretch the event's shape {self.event_shape} to the end of "
                    f"{shape}; give `distribution` that shape"
                )
        self._set(
            distribution=pad_batch_rank(distribution, len(self.batch_shape)),
            bijector=pad_rank(bijector, len(shape)),
            # Padding copies the parameters. `kl_divergence` reads the originals, to tell whether
            # two distributions share them. This is not a field, but pickles hold it.
            _as_given=bijector,
        )

    @property
    def batch_shape(self) -> Shape:
        shape = self._full_shape()
        return shape[: len(shape) - len(self.event_shape)]

    @property
    def event_shape(self) -> Shape:
        return self.distribution.event_shape

    def log_prob(self, x: ArrayLike) -> Array:
        with error_context("Transformed.log_prob"):
            return _evaluate(_log_prob, self, x)

    def cdf(self, x: ArrayLike) -> Array:
        with error_context("Transformed.cdf"):
            return _evaluate(_cdf, self, x)

    def sample(self, key: Array, sample_shape: SampleShape = ()) -> Array:
        base, links = _simplify(self.distribution, self.bijector._links())
        with error_context("Transformed.sample"):
            x = sample_batch(base, self.batch_shape, key, checked_sample_shape(sample_shape))
        return forward_path(links, x)[-1]

    def sample_and_log_prob(
        self, key: Array, sample_shape: SampleShape = ()
    ) -> tuple[Array, Array]:
        base, links = _simplify(self.distribution, self.bijector._links())
        with error_context("Transformed.sample_and_log_prob"):
            draw = functools.partial(base.sample_and_log_prob, key)
            shape = checked_sample_shape(sample_shape)
            x, log_prob = broadcast_draws(draw, base.batch_shape, self.batch_shape, shape)
        *inputs, y = forward_path(links, x)
        steps = zip(links, inputs, strict=True)
        log_dets = [-link.forward_log_det_jacobian(x) for link, x in steps]
        log_det = self._sum_over_event(add_log_probs([jnp.zeros_like(y), *log_dets]))
        return y, add_log_probs([log_prob, log_det])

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
        log_det = self._sum_over_event(jnp.broadcast_to(log_det, self._full_shape()))
        return add_log_probs([self.distribution.entropy(), log_det])

    @property
    def _mesh_axes(self) -> tuple[Hashable, ...]:
        return self.distribution._mesh_axes

    @property
    def _is_smooth_scalar(self) -> bool:
        return type(self) is Transformed and self.distribution._is_smooth_scalar

    def _full_shape(self) -> Shape:
        """The batch shape, followed by the event shape."""
        base_shape = self.distribution.batch_shape + self.event_shape
        leaves = enumerate(jax.tree.leaves(self.bijector))
        shapes = {f"bijector's parameter {i}": jnp.shape(leaf) for i, leaf in leaves}
        return broadcast_shape(distribution=base_shape, **shapes)

    def _sum_over_event(self, x: Array) -> Array:
        return sum_over_event(x, len(self.event_shape), self._mesh_axes)

    def _affine_bijector(self, statistic: str) -> Bijector:
        """The bijector. It raises unless that is affine, since `statistic` then has no formula."""
        for link in self.bijector._links():
            if type(link.bijector if isinstance(link, Inverse) else link) is not Affine:
                self._raise_not_implemented(statistic)
        return self.bijector

    def _inverse_path(self, x: ArrayLike, *, margin: bool = False) -> InversePath:
        y = at_least_float32("x", checked_event(x, self.event_shape))
        broadcast_shape(x=y.shape, distribution=self._full_shape())
        return inverse_path(self.bijector._links(), y, margin=margin)


# The rest of this file deals with inverses that saturate, as that of `Inverse(Exp())` does at -200.

_SATURATED = (
    "Transformed: the bijector's inverse rounds to an end of its range, where the density is "
    "steep; write the distribution of the unconstrained value, or use float64"
)


def _evaluate(
    formula: Callable[[Transformed, InversePath], Array], d: Transformed, x: ArrayLike
) -> Array:
    """`formula` at `x`, or NaN where a saturated inverse would make it wrong."""
    d, fallback = stable_forms(d)
    path = d._inverse_path(x)
    value = formula(d, path)
    if not is_sensitive_to_saturation(d):
        return value
    if fallback is not None:
        use_fallback = saturates(d, path, margin=True)
        return jnp.where(use_fallback, formula(fallback, fallback._inverse_path(x)), value)
    # No form avoids the saturation. The value stands only if clipping further in would not move it.
    d, x = lax.stop_gradient((d, checked_event(x, d.event_shape)))
    clipped, with_margin = lax.stop_gradient(value), formula(d, d._inverse_path(x, margin=True))
    saturated = saturates(d, path) | (saturates(d, path, margin=True) & jnp.isinf(clipped))
    agree = jnp.isclose(clipped, with_margin, rtol=1e-6, atol=3e-4) | (with_margin < -1e12)
    return nan_unless(~(saturated & ~agree), value, _SATURATED)


def stable_forms(d: Transformed) -> tuple[Transformed, Transformed | None]:
    """The form of `d` to evaluate, and perhaps a fallback for where that one saturates.

    The simplified form serves everywhere, unless it loses digits. It is then the fallback.
    """
    if not _has_bounded_inverse(d.bijector._links()):
        return d, None
    simple = _simplified(d)
    if _loses_digits(simple):
        return d, simple
    # Links that cancelled may have hidden another inverse from the base.
    if simple is not d and any(map(unconstrains, simple.bijector._links()[:1])):
        simpler = _simplified(simple)
        return simple, simpler if _loses_digits(simpler) else None
    return simple, None


def is_sensitive_to_saturation(d: Transformed) -> bool:
    """Whether it can matter how close to an end of its range an inverse has come."""
    links = d.bijector._links()
    return _has_bounded_inverse(links[1:] if is_flat_at_ends(d.distribution) else links)


def saturates(d: Transformed, path: InversePath, *, margin: bool = False) -> Array:
    """`path.saturates` for any entry of the event, on any shard."""
    return d._sum_over_event(path.saturates(margin=margin).astype(jnp.float32)) > 0


def _has_bounded_inverse(links: list[Bijector]) -> bool:
    return any(is_bounded(link._inverse_range()) for link in links)


def _loses_digits(d: Transformed) -> bool:
    return any(link._loses_digits() for link in d.bijector._links())


def _simplified(d: Transformed) -> Transformed:
    """`d` after `_simplify`, or `d` itself if that changes nothing."""
    links = d.bijector._links()
    base, new_links = _simplify(d.distribution, links)
    if base is d.distribution and list(map(id, new_links)) == list(map(id, links)):
        return d
    return d._replace(distribution=base, bijector=Chain(new_links[::-1]))


def _simplify(base: Distribution, links: list[Bijector]) -> tuple[Distribution, list[Bijector]]:
    """A base and links that make the same distribution, with fewer bounded values on the way.

    The log of a Gamma, for one, is a family of its own, whose draws and log-probs never underflow.
    """
    while links and unconstrains(links[0]) and type(base) is Transformed:
        base, links = base.distribution, base.bijector._links() + links
    if links and unconstrains(links[0]):
        # Inside a mixture or an `Independent`, the first link meets the families themselves.
        apply_first_link = functools.partial(Transformed, bijector=links[0])
        if (pushed_down := base._map_components(apply_first_link)) is not None:
            base, links = pushed_down, links[1:]
        elif log_space := in_log_space(base):
            unconstrained, constrain = log_space
            if fuse_pair(constrain, links[0]) is not None:
                base, links = unconstrained, [constrain, *links]
    return base, fuse_links(links)
