"""Norms of a whole pytree, over all its leaves at once."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import inexact, widen_alike
from fnops._core.errors import ArgumentError, error_context
from fnops._core.op import op
from fnops._core.trees.layout import AxisNameOrSpecs, Layout
from fnops._core.trees.leaves import numeric_leaf, numeric_tree
from fnops._core.trees.paths import PyTree, paths
from fnops._core.trees.replicas import may_be_replicated, nan_if_ambiguous
from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_norm import as_order, clip_limit, scaled_norm
from fnops._tuning.small_leaves import MIN_COUNT, is_packable, joined

# Inside these ops, `axis_name` is a `Layout`.
_TREE_AND_LAYOUT = {"tree": numeric_tree, "axis_name": Layout.parse}


@op(prepare={**_TREE_AND_LAYOUT, "ord": as_order})
def norm(tree: PyTree, ord: ArrayLike = 2, *, axis_name: AxisNameOrSpecs = None) -> Array:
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
    value = scaled_norm(*_packed(arrays, _reduction(tree, axis_name)), ord).value
    # The largest entry is the same however often a leaf is counted. A string `ord` is static.
    is_static = isinstance(ord, str)
    if (axes := axis_name.unchecked_axes()) and not (is_static and ord == "inf"):
        ambiguous = may_be_replicated(arrays, axes).any() & (is_static or jnp.isfinite(ord))
        value = nan_if_ambiguous("tree.norm", ambiguous, value)
    return value


@op(prepare=_TREE_AND_LAYOUT)
def rms(tree: PyTree, *, axis_name: AxisNameOrSpecs = None) -> Array:
    """`sqrt(mean(|x|**2))` over all entries of all leaves, and 0 if there are none. See `norm`.

    Examples:
        >>> print(fnops.tree.rms([jnp.array([1.0, -1.0, 3.0]), 5.0]))
        3.0
    """
    arrays = _wide_leaves(tree)
    reduction = _reduction(tree, axis_name)
    l2 = scaled_norm(*_packed(arrays, reduction))
    sqrt_count = jnp.sqrt(jnp.maximum(reduction.count(arrays), 1)).astype(l2.value.dtype)
    # A single leaf has the same mean however often it is counted.
    if (axes := axis_name.unchecked_axes()) and len(arrays) > 1:
        ambiguous = may_be_replicated(arrays, axes, unless_zero=False).any() & (l2.scaled != 0)
        sqrt_count = nan_if_ambiguous("tree.rms", ambiguous, sqrt_count)
    # The result is `l2.value / sqrt_count`, which may be finite although the norm overflows.
    overflows = l2.value == jnp.inf
    numerator = jnp.where(overflows, l2.scaled, l2.value)
    return numerator / jnp.where(overflows, l2.scale * sqrt_count, sqrt_count)


@op(prepare=_TREE_AND_LAYOUT)
def clip_by_norm(tree: PyTree, max_norm: ArrayLike, *, axis_name: AxisNameOrSpecs = None) -> PyTree:
    """Multiplies every leaf by `min(1, max_norm / norm(tree))`, keeping its float dtype.

    This is `optax.clip_by_global_norm`, except that a norm which overflows does not zero the tree.
    `axis_name` is as in `norm`.

    Examples:
        >>> print(*fnops.tree.clip_by_norm([jnp.float16(300), jnp.float16(400)], 1.0))
        0.6 0.8
    """
    arrays = _wide_leaves(tree)
    l2 = scaled_norm(*_packed(arrays, _reduction(tree, axis_name)))
    limit = clip_limit("tree.clip_by_norm", max_norm, l2.value.dtype)
    if axes := axis_name.unchecked_axes():
        ambiguous = may_be_replicated(arrays, axes).any() & (l2.value > limit)
        limit = nan_if_ambiguous("tree.clip_by_norm", ambiguous, limit)
    (leaves, treedef), factors = jax.tree.flatten(tree), l2.clip_factors(limit)
    return treedef.unflatten(
        _scaled(leaf, wide, *factors) for leaf, wide in zip(leaves, arrays, strict=False)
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


def _reduction(tree: PyTree, layout: Layout) -> Reduction:
    """The reduction over all entries of `_wide_leaves(tree)`, on all shards."""
    return Reduction(None, tuple(map(tuple, layout.split_axes(tree))) or ((),))


def _packed(arrays: list[Array], reduction: Reduction) -> tuple[list[Array], Reduction]:
    """The same entries, with those of the small leaves in one array."""
    small, rest = [], []
    for x, split in zip(arrays, reduction.splits, strict=True):
        is_small = not split and is_packable(x) and not jnp.iscomplexobj(x)
        (small if is_small else rest).append((x, split))
    if len(small) < MIN_COUNT:
        return arrays, reduction
    rest.append((joined([x for x, _ in small]), ()))
    return [x for x, _ in rest], Reduction(None, tuple(split for _, split in rest))


@jax.jit  # Leaves of one shape share a trace.
def _scaled(leaf: Array, wide: Array, scale: Array, factor: Array) -> Array:
    product = wide * scale.astype(wide.dtype) * factor.astype(wide.dtype)
    return product.astype(inexact("tree", leaf).dtype)


def _wide_leaves(tree: PyTree) -> list[Array]:
    """The leaves in one precision of at least float32. An empty tree gives one empty array."""
    leaves = jax.tree.leaves(tree) or [jnp.zeros(0, jnp.float32)]
    return widen_alike(*map(jnp.asarray, leaves))
