"""Broadcasts a distribution to the larger batch of a combinator that holds it."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from fnops.bijectors import Bijector
from fnops.distributions._distribution import Distribution, Shape

D = TypeVar("D", bound=Distribution)
T = TypeVar("T")


def pad_batch_rank(d: D, rank: int) -> D:
    """Adds leading batch axes of size 1, so that `vmap` lines up the axis that it adds."""
    extra = range(rank - len(d.batch_shape))

    def pad(x: Any) -> Any:
        if isinstance(x, Bijector):
            return x._map_broadcast_leaves(lambda leaf, _: pad(leaf))
        return jnp.expand_dims(x, extra)

    return jax.tree.map(pad, d, is_leaf=lambda x: isinstance(x, Bijector)) if extra else d


def sample_batch(d: Distribution, batch_shape: Shape, key: Array, sample_shape: Shape) -> Array:
    """Independent draws for each entry of `batch_shape`, to which the batch of `d` broadcasts."""
    draw = functools.partial(d.sample, key)
    return broadcast_draws(draw, d.batch_shape, batch_shape, sample_shape)


def broadcast_draws(
    draw: Callable[[Shape], T], own_shape: Shape, batch_shape: Shape, sample_shape: Shape
) -> T:
    """`sample_batch` for any function from a sample shape to arrays with the batch `own_shape`.

    Each batch axis that broadcasts is drawn as one more sample axis, and then moved into place.
    """
    padded = (1,) * (len(batch_shape) - len(own_shape)) + own_shape
    broadcast_axes = [i for i, (a, b) in enumerate(zip(padded, batch_shape, strict=True)) if a != b]
    leading = sample_shape + tuple(batch_shape[i] for i in broadcast_axes)
    extra_axes = range(len(sample_shape), len(leading))

    def move_into_batch(x: Array) -> Array:
        x = jnp.reshape(x, leading + padded + jnp.shape(x)[len(leading) + len(own_shape) :])
        for extra_axis, i in zip(extra_axes, broadcast_axes, strict=True):
            x = jnp.swapaxes(x, extra_axis, len(leading) + i)
        return jnp.squeeze(x, tuple(extra_axes))

    return jax.tree.map(move_into_batch, draw(leading))
