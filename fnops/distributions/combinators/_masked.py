"""A distribution that ignores some of its values."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.dtypes import wide_dtype
from fnops._core.errors import ArgumentTypeError, error_context
from fnops._core.op import as_array
from fnops._core.promotion import promote
from fnops._core.shapes import broadcast_shape, pad_rank, same_rank
from fnops._core.values import nan_unless
from fnops._sharding.explicit import reshard_like
from fnops.constraints import Constraint
from fnops.distributions._arguments import checked_distribution, checked_event, checked_sample_shape
from fnops.distributions._distribution import Distribution, SampleShape, Shape, is_built_in
from fnops.distributions._family import Family
from fnops.distributions._kl import kl_divergence, register_kl
from fnops.distributions._ratio import log_prob_ratio, register_log_prob_ratio
from fnops.distributions._unconstraining import (
    log_det_onto_support,
    support_of,
    unconstrained_log_prob,
)
from fnops.distributions.combinators._batches import pad_batch_rank, sample_batch
from fnops.distributions.combinators._supports import AnythingWhereMasked, inner_value


class Masked(Distribution):
    """`distribution`, with a log-prob of 0 where `where` is false, whatever the value there.

    A masked value changes no gradient, even if it is NaN. Draws and moments are those of
    `distribution`.

    Args:
        where: A boolean mask, which broadcasts with the batch and may enlarge it.

    Examples:
        >>> from fnops.distributions import Exponential, Masked
        >>> data = jnp.array([2.0, jnp.nan])
        >>> print(Masked(Exponential(1.0), ~jnp.isnan(data)).log_prob(data))
        [-2.  0.]
    """

    distribution: Distribution
    where: Array

    def __init__(self, distribution: Distribution, where: ArrayLike) -> None:
        with error_context("Masked"):
            distribution = checked_distribution("distribution", distribution, of_arrays=True)
            if (where := as_array("where", where)).dtype != bool:
                raise ArgumentTypeError(f"`where` has dtype {where.dtype}; pass a boolean mask")
            rank = len(self._set(distribution=distribution, where=where).batch_shape)
        self._set(distribution=pad_batch_rank(distribution, rank), where=pad_rank(where, rank))

    @property
    def batch_shape(self) -> Shape:
        shapes = {"distribution": self.distribution.batch_shape, "where": jnp.shape(self.where)}
        return broadcast_shape(**shapes)

    @property
    def event_shape(self) -> Shape:
        return self.distribution.event_shape

    def log_prob(self, x: ArrayLike) -> Array:
        with error_context("Masked.log_prob"):
            x = checked_event(x, self.event_shape)
            broadcast_shape(x=x.shape, distribution=self.batch_shape + self.event_shape)
            return _log_prob(self, x)

    def sample(self, key: Array, sample_shape: SampleShape = ()) -> Array:
        with error_context("Masked.sample"):
            sample_shape = checked_sample_shape(sample_shape)
        return sample_batch(self.distribution, self.batch_shape, key, sample_shape)

    def mean(self) -> Array:
        return jnp.broadcast_to(self.distribution.mean(), self.batch_shape + self.event_shape)

    def variance(self) -> Array:
        return jnp.broadcast_to(self.distribution.variance(), self.batch_shape + self.event_shape)

    def mode(self) -> Array:
        return jnp.broadcast_to(self.distribution.mode(), self.batch_shape + self.event_shape)

    def entropy(self) -> Array:
        return select(self.where, self._shielded().entropy(), 0)

    def _support_constraint(self) -> Constraint:
        return AnythingWhereMasked(support_of(self.distribution), self.where)

    def _unconstrained_log_prob(self, u: Array) -> Array:
        log_prob = unconstrained_log_prob(self._shielded(), u)
        return select(self.where, log_prob, log_det_onto_support(self.distribution, u))

    @property
    def _is_discrete(self) -> bool:
        return self.distribution._is_discrete

    @property
    def _mesh_axes(self) -> tuple[Hashable, ...]:
        return self.distribution._mesh_axes

    def _filled(self, x: Array) -> Array:
        """`x`, with a harmless constant for each masked event."""
        where = jnp.expand_dims(self.where, range(-len(self.event_shape), 0))
        return select(where, x, inner_value(self.distribution, wide_dtype(x.dtype)))

    def _shielded(self) -> Distribution:
        """`distribution`. If it is a scalar family, its masked parameters may be NaN too."""
        d = self.distribution
        if not (is_built_in(d) and isinstance(d, Family)) or d._parameter_ndims:
            return d
        return jax.tree.map(lambda x: select(self.where, x, lax.stop_gradient(x)), d)


def select(where: Array, x: Any, otherwise: Any) -> Array:
    """`jnp.where` in the dtype of `x`, for operands of any ranks and shardings."""
    x, otherwise = jnp.asarray(x), jnp.asarray(otherwise)
    otherwise = otherwise if otherwise.dtype == x.dtype else otherwise.astype(x.dtype)
    where, x, otherwise = jnp.broadcast_arrays(where, x, otherwise)
    return jnp.where(reshard_like(where, x), reshard_like(x, where), reshard_like(otherwise, x))


@jax.jit
def _log_prob(d: Masked, x: Array) -> Array:
    return select(d.where, d._shielded().log_prob(d._filled(x)), 0)


@register_kl(Masked, Masked)
def _kl(p: Masked, q: Masked) -> Array:
    kl = select(p.where, kl_divergence(p._shielded(), q._shielded()), 0)
    agree, kl = jnp.broadcast_arrays(jnp.equal(*same_rank(p.where, q.where)), kl)
    return nan_unless(agree, kl, "kl_divergence: `p` and `q` must mask the same entries")


@register_log_prob_ratio(Masked, Masked)
def _ratio(p: Masked, x: ArrayLike, q: Masked, y: ArrayLike) -> Array:
    x, y = checked_event(x, p.event_shape), checked_event(y, q.event_shape, "y")
    ratio = log_prob_ratio(p._shielded(), p._filled(x), q._shielded(), q._filled(y))
    difference = jnp.subtract(*promote(p.log_prob(x), q.log_prob(y)))
    return select(jnp.logical_and(*same_rank(p.where, q.where)), ratio, difference)
