"""Sums of log-probs, over the entries of an event and over shards.

Where a sum is -inf its gradient is 0, as it is for one log-prob outside its support.
"""

import functools
from collections.abc import Hashable, Iterable

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.promotion import promote
from fnops._sharding.collectives import shard_count
from fnops._sharding.varying import tracks_varying
from fnops._tuning.hints import materialize


def sum_over_event(log_probs: Array, ndims: int, mesh_axes: tuple[Hashable, ...] = ()) -> Array:
    """The sum over the last `ndims` axes and over `mesh_axes`."""
    if not ndims and not mesh_axes:
        return log_probs
    total = log_probs.sum(range(log_probs.ndim - ndims, log_probs.ndim))
    return _stop_gradient_if_impossible(_psum(total, mesh_axes))


def add_log_probs(log_probs: Iterable[Array]) -> Array:
    """The elementwise sum of arrays that broadcast."""
    total = functools.reduce(jnp.add, promote(*log_probs))
    # Every term's gradient reads the sum, and a CPU would add the terms anew for each.
    return _stop_gradient_if_impossible(total if total.ndim else materialize(total))


def _stop_gradient_if_impossible(log_prob: Array) -> Array:
    return jnp.where(log_prob == -jnp.inf, -jnp.inf, log_prob)


def _psum(x: Array, mesh_axes: tuple[Hashable, ...]) -> Array:
    if not mesh_axes:
        return x
    shard_count(mesh_axes)  # This raises if a name is not bound.
    manual = jax.sharding.get_abstract_mesh().manual_axes
    if any(name in manual and not tracks_varying(name) for name in mesh_axes):
        x = _forbid_derivatives(x)
    return lax.psum(x, mesh_axes)


@custom_jvp
def _forbid_derivatives(x: Array) -> Array:
    return x


@_forbid_derivatives.defjvp
def _forbid_derivatives_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    raise ValueError(
        "a sharded log-prob cannot be differentiated under `shard_map(..., check_vma=False)`, "
        "where JAX may count its gradient once per shard; pass `check_vma=True`"
    )
