"""Norms and sums of per-example gradients that exist as arrays with a leading batch axis."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from fnops._core.dtypes import widen, widen_alike
from fnops._core.values import masked_rows
from fnops._sharding.explicit import replicate_axes
from fnops._sharding.varying import varying_axes
from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_norm import scaled_norm


def weighted_sum(scales: Array, grads: Array) -> Array:
    """`sum(scales[i] * grads[i])`, in at least float32. A scale of 0 masks even a NaN."""
    grads = _gather_weight_axes(widen(grads))
    broadcast = jnp.expand_dims(scales, range(1, grads.ndim)).astype(grads.dtype)
    return jnp.sum(masked_rows(scales != 0, grads) * broadcast, 0)


def example_norms(grads: Sequence[Array], losses: Array) -> Array:
    """Each example's norm over all of `grads`. `losses` shows how the batch is sharded."""
    arrays = [_gather_weight_axes(grad) for grad in grads] or [jnp.zeros_like(losses)]
    return joint_norm(arrays, varying_axes(losses))


def joint_norm(arrays: Sequence[Array], batch_axes: frozenset) -> Array:
    """For each index of axis 0, the norm over all the arrays.

    `batch_axes` are the `shard_map` axes along which the examples differ. An array that varies
    along any other axis belongs to a weight that is split there, so the norm spans that axis.
    """
    rows = widen_alike(*(x.reshape(x.shape[0], math.prod(x.shape[1:])) for x in arrays))
    weight_axes = (tuple(sorted(varying_axes(x) - batch_axes, key=str)) for x in rows)
    return scaled_norm(rows, Reduction((1,), tuple(weight_axes))).value[:, 0]


def _gather_weight_axes(grads: Array) -> Array:
    """On an Explicit mesh, only the batch axis stays sharded."""
    return replicate_axes(grads, *range(1, grads.ndim))
