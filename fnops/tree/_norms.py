"""Sizes of a whole pytree, over all its leaves at once."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import inexact, widen_alike
from fnops._core.errors import ArgumentError, error_context
from fnops._core.op import op
from fnops._core.trees.layout import FrozenLayout, Layout
from fnops._core.trees.leaves import numeric_leaf, numeric_tree
from fnops._core.trees.paths import PyTree, paths
from fnops._core.trees.replicas import may_be_replicated, nan_if_ambiguous, unchecked_axes
from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_norm import as_order, clip_limit, scaled_norm

_SPLIT_TREE = {"tree": numeric_tree, "axis_name": FrozenLayout.of}


@op(prepare={**_SPLIT_TREE, "ord": as_order})
def norm(tree: PyTree, ord: ArrayLike = 2, *, axis_name: Layout = None) -> Array:
    """`fnops.norm` of all entries of all leaves, real or complex: a scalar in at least float32.

    Unlike `optax.global_norm`, it neither overflows nor underflows, and has the gradient 0 at 0.

    Args:
        tree: A pytree of arrays. An empty one has the norm 0.
        ord: Above 0, and may be `jnp.inf`.
        axis_name: `shard_map` or `vmap` axes across which the leaves are split, or their
            `PartitionSpec`s as a tree or tree prefix. A leaf that `shard_map` replicates counts
            once. With `check_vma=False` only the specs say which those are: given names, a leaf
            that is equal on all shards gives NaN if the result depends on how it is counted.

    Examples:
        >>> print(fnops.tree.norm({"a": jnp.float16([300]), "b": jnp.float16([400])}))
        500.0
    """
    arrays = _wide_leaves(tree)
    value = scaled_norm(arrays, _extent(tree, arrays, axis_name), ord).value
    if (axes := unchecked_axes(axis_name.names)) and not (isinstance(ord, str) and ord == "inf"):
        doubt = may_be_replicated(arrays, axes).any() & (isinstance(ord, str) or jnp.isfinite(ord))
        value = nan_if_ambiguous("tree.norm", doubt, value)
    return value


@op(prepare=_SPLIT_TREE)
def rms(tree: PyTree, *, axis_name: Layout = None) -> Array:
    """`sqrt(mean(|x|**2))` over all entries of all leaves, and 0 if there are none. See `norm`.

    Examples:
        >>> print(fnops.tree.rms([jnp.array([1.0, -1.0, 3.0]), 5.0]))
        3.0
    """
    arrays = _wide_leaves(tree)
    reduction = _extent(tree, arrays, axis_name)
    total = scaled_norm(arrays, reduction)
    root = jnp.sqrt(jnp.maximum(reduction.count(arrays), 1)).astype(total.value.dtype)
    if (axes := unchecked_axes(axis_name.names)) and len(arrays) > 1:
        doubt = may_be_replicated(arrays, axes, unless_zero=False).any() & (total.scaled != 0)
        root = nan_if_ambiguous("tree.rms", doubt, root)
    overflows = total.value == jnp.inf
    return jnp.where(overflows, total.scaled, total.value) / jnp.where(
        overflows, total.scale * root, root
    )


@op(prepare=_SPLIT_TREE)
def clip_by_norm(tree: PyTree, max_norm: ArrayLike, *, axis_name: Layout = None) -> PyTree:
    """Multiplies every leaf by `min(1, max_norm / norm(tree))`, keeping its float dtype.

    This is `optax.clip_by_global_norm`, except that a norm which overflows does not zero the tree.
    `axis_name` is as in `norm`.

    Examples:
        >>> print(*fnops.tree.clip_by_norm([jnp.float16(300), jnp.float16(400)], 1.0))
        0.6 0.8
    """
    arrays = _wide_leaves(tree)
    total = scaled_norm(arrays, _extent(tree, arrays, axis_name))
    limit, wide = clip_limit("tree.clip_by_norm", max_norm, total.value.dtype), iter(arrays)
    if axes := unchecked_axes(axis_name.names):
        doubt = may_be_replicated(arrays, axes).any() & (total.value > limit)
        limit = nan_if_ambiguous("tree.clip_by_norm", doubt, limit)
    return jax.tree.map(
        lambda x: total.clip(next(wide), limit).astype(inexact("tree", x).dtype), tree
    )


@op(static=("chain_ndims",), prepare={"momenta": numeric_tree})
def kinetic_energy(momenta: PyTree, *, chain_ndims: int = 0) -> Array:
    """`sum(|x|**2) / 2` over all leaves, and over all but their first `chain_ndims` axes.

    Returns:
        An array in at least float32, shaped as those leading axes, which all leaves must share.

    Examples:
        >>> momenta = [jnp.ones((2, 3)), jnp.array([1.0, 3.0])]
        >>> print(fnops.tree.kinetic_energy(momenta, chain_ndims=1))
        [2. 6.]
    """
    arrays = _wide_leaves(momenta)
    if not isinstance(chain_ndims, int) or chain_ndims < 0:
        raise ArgumentError(f"`chain_ndims` is {chain_ndims!r}; pass an int of at least 0")
    for path, x in zip(paths(momenta), arrays, strict=False):
        if x.ndim < chain_ndims or x.shape[:chain_ndims] != arrays[0].shape[:chain_ndims]:
            raise ArgumentError(
                f"`momenta` has shape {x.shape} at {path!r}, and its first leaf {arrays[0].shape}; "
                f"pass leaves that all start with the same `chain_ndims`={chain_ndims} axes"
            )
    first, *rest = (
        jnp.sum((x / 2 * x.conj()).real, tuple(range(chain_ndims, x.ndim))) for x in arrays
    )
    return sum(rest, first)


def size(tree: PyTree) -> int:
    """The number of entries in all leaves, as a Python int. Shapes from `jax.eval_shape` will do.

    Examples:
        >>> fnops.tree.size({"kernel": jnp.ones((2, 3)), "bias": 0.0, "unused": None})
        7
    """
    with error_context("size"):
        leaves = zip(paths(tree), jax.tree.leaves(tree), strict=True)
        return sum(
            math.prod(x.shape if hasattr(x, "shape") else jnp.shape(numeric_leaf("tree", path, x)))
            for path, x in leaves
        )


def _extent(tree: PyTree, arrays: list[Array], layout: FrozenLayout) -> Reduction:
    if layout.specs:
        return Reduction(None, tuple(layout.splits(tree)) or ((),))
    return Reduction.whole(arrays, layout.names)


def _wide_leaves(tree: PyTree) -> list[Array]:
    """The leaves, equally precise. An empty array stands in for none."""
    leaves = jax.tree.leaves(tree) or [jnp.zeros(0, jnp.float32)]
    return widen_alike(*map(jnp.asarray, leaves))
