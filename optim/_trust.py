"""The trust ratio: how far a layer may move, given the size of its weights."""

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops.numerics._squares import abs_square, safe_sqrt
from fnops.tree._masks import Mask, leaf_mask
from fnops.tree._paths import PyTree, paths
from optim._hyperparameters import Scalar


def unit_ratios(zeros: PyTree, params: PyTree, stacked_mask: Mask) -> PyTree:
    """A ratio of 1 for each leaf, or for each layer of a stacked one.

    From here on, the rank of a leaf's ratio is what tells whether it is stacked.
    """
    leaves, structure = jax.tree.flatten(zeros)
    flags = leaf_mask("stacked_mask", stacked_mask, params)
    ratios = []
    for path, leaf, stacked in zip(paths(params), leaves, flags, strict=True):
        if not isinstance(stacked, bool):
            raise ArgumentTypeError("`stacked_mask` sets shapes, so it cannot be traced")
        if stacked and not leaf.ndim:
            raise ArgumentError(
                f"`stacked_mask` chooses the scalar at {path!r}, which has no axis of layers; "
                "choose only leaves that are stacked along axis 0"
            )
        # Derived from the leaf, so that it is sharded as later ratios will be.
        ratios.append(1 + jnp.sum(leaf.real, tuple(range(stacked, leaf.ndim))))
    return structure.unflatten(ratios)


def layer_norms(x: Array, ratio: Array) -> Array:
    """The Euclidean norm of each layer of `x`, shaped like its `ratio`."""
    return safe_sqrt(jnp.sum(abs_square(x), tuple(range(ratio.ndim, x.ndim))))


def trust_ratio(weight_norm: Array, step_norm: Array, enabled: Scalar, limit: Scalar) -> Array:
    """`weight_norm / step_norm`, at most `limit`; 1 if either is 0 or the ratio is not enabled."""
    defined = jnp.logical_and(enabled, (weight_norm != 0) & (step_norm != 0))
    ratio = weight_norm / jnp.where(defined, step_norm, 1)
    return jnp.where(defined, jnp.minimum(ratio, limit), 1)


def per_layer(factor: Array, x: Array) -> Array:
    """Multiplies each layer of `x` by its factor."""
    return jnp.expand_dims(factor, range(factor.ndim, x.ndim)) * x
