"""Which `shard_map` axes each leaf of the parameters is split over."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec

from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.trees.layout import Layout as Layout
from fnops._core.trees.layout import leaf_specs, spec_axes
from fnops._core.trees.paths import PyTree, paths
from fnops._core.trees.replicas import unchecked_axes
from fnops._sharding.collectives import axis_tuple, shard_count
from fnops._sharding.varying import tracks_varying, varying_axes


@jax.tree_util.register_static
class Split(tuple[Hashable, ...]):
    """Names of axes. As an argument of a jitted function, it is static."""


def checked_layout(axis_name: Layout) -> Layout:
    """A tuple of names, or the tree of specs."""
    if axis_name is None or isinstance(axis_name, str):
        return axis_tuple(axis_name)
    if _are_names(axis_name):
        return tuple(axis_name)
    if not all(isinstance(leaf, PartitionSpec) for leaf in jax.tree.leaves(axis_name)):
        raise ArgumentTypeError(
            f"`axis_name` is {axis_name!r}; pass a mesh axis, a tuple of them, or the parameters' "
            "`PartitionSpec`s"
        )
    return axis_name


def splits(layout: Layout, tree: PyTree, stacked: Sequence[bool] | None = None) -> list[Split]:
    """For each leaf, the axes over which it, or each of its layers if it is stacked, is split.

    Given only names, a leaf is split over those along which its type says that it may differ.
    """
    leaves = jax.tree.leaves(tree)
    stacked = [False] * len(leaves) if stacked is None else stacked
    if not _are_names(layout):
        pairs = zip(leaf_specs(layout, tree), stacked, strict=True)
        return [Split(spec_axes(spec[skip:])) for spec, skip in pairs]
    shard_count(layout or None)
    untracked = {name for name in layout if not tracks_varying(name)}
    found = [Split(n for n in layout if n in untracked or n in varying_axes(x)) for x in leaves]
    for path, split, is_stacked in zip(paths(tree), found, stacked, strict=True):
        if split and is_stacked:
            raise ArgumentError(
                f"`axis_name` does not say whether the stacked leaf {path!r} is split between its "
                "layers or within them; pass the parameters' `PartitionSpec`s in its place"
            )
    return found


def guessed_axes(layout: Layout) -> Split:
    """The axes over which `splits` takes every leaf to be split, as `check_vma=False` hides it."""
    return Split(unchecked_axes(layout) if _are_names(layout) else ())


def unnamed_splits(stream: Array, tree: PyTree) -> list[Split]:
    """The axes along which a leaf's type says that it differs, and the noise stream's does not."""
    found = (varying_axes(jnp.asarray(x)) - varying_axes(stream) for x in jax.tree.leaves(tree))
    return [Split(sorted(axes, key=str)) for axes in found]


def _are_names(value: Any) -> bool:
    return type(value) in (tuple, list) and all(isinstance(name, str) for name in value)
