"""Sums of log-probs over events and shards, and draws for a larger batch."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.dtypes import widen_alike
from fnops._core.shapes import same_rank
from fnops._sharding.collectives import shard_count
from fnops._sharding.varying import tracks_varying
from fnops.distributions._distribution import Distribution, Shape

D = TypeVar("D", bound=Distribution)
T = TypeVar("T")


def summed(log_probs: Array, ndims: int, mesh_axes: tuple[Hashable, ...] = ()) -> Array:
    """The sum over the last axes and the named ones. Where it is -inf, its gradient is 0."""
    if not ndims and not mesh_axes:
        return log_probs
    total = log_probs.sum(range(log_probs.ndim - ndims, log_probs.ndim))
    return _settled(_across_shards(total, mesh_axes))


def added(log_probs: Iterable[Array]) -> Array:
    """The sum. Where it is -inf, its gradient is 0."""
    return _settled(
        functools.reduce(jnp.add, same_rank(*widen_alike(*map(jnp.asarray, log_probs))))
    )


def with_batch_rank(source: D, rank: int) -> D:
    """The same distribution, with batch axes of size 1 in front. See `padded`."""
    extra = range(rank - len(source.batch_shape))
    return jax.tree.map(lambda x: jnp.expand_dims(x, extra), source) if extra else source


def _settled(total: Array) -> Array:
    return jnp.where(total == -jnp.inf, -jnp.inf, total)


def _across_shards(x: Array, mesh_axes: tuple[Hashable, ...]) -> Array:
    if not mesh_axes:
        return x
    shard_count(mesh_axes)  # Checks the names.
    manual = jax.sharding.get_abstract_mesh().manual_axes
    if any(name in manual and not tracks_varying(name) for name in mesh_axes):
        x = _without_derivatives(x)
    return lax.psum(x, mesh_axes)


def draw_for(batch_shape: Shape, source: Distribution, key: Array, sample_shape: Shape) -> Array:
    """Independent draws for each entry of a batch to which that of `source` broadcasts."""
    return for_batch(batch_shape, source, functools.partial(source.sample, key), sample_shape)


def for_batch(
    batch_shape: Shape, source: Distribution, draw: Callable[[Shape], T], sample_shape: Shape
) -> T:
    """`draw_for`, by any function from a sample shape to arrays for `source`."""
    own = (1,) * (len(batch_shape) - len(source.batch_shape)) + source.batch_shape
    grown = [i for i, (a, b) in enumerate(zip(own, batch_shape, strict=True)) if a != b]
    lead = sample_shape + tuple(batch_shape[i] for i in grown)
    spare = range(len(sample_shape), len(lead))

    def arranged(x: Array) -> Array:
        x = jnp.reshape(x, lead + own + jnp.shape(x)[len(lead) + len(source.batch_shape) :])
        for axis, i in zip(spare, grown, strict=True):
            x = jnp.swapaxes(x, axis, len(lead) + i)
        return jnp.squeeze(x, tuple(spare))

    return jax.tree.map(arranged, draw(lead))


@custom_jvp
def _without_derivatives(x: Array) -> Array:
    return x


@_without_derivatives.defjvp
def _refuse(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    raise ValueError(
        "a sharded log-prob cannot be differentiated under `shard_map(..., check_vma=False)`, "
        "where JAX may count its gradient once per shard; pass `check_vma=True`"
    )
