"""The named axes over which each leaf of a tree is split, as told by an `axis_name` argument."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import jax
from jax.sharding import PartitionSpec

from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.trees.paths import PyTree, paths
from fnops._sharding.collectives import AxisName, axis_tuple, shard_count
from fnops._sharding.varying import tracks_varying, varying_axes

# Names of axes; or a tree, or tree prefix, of the leaves' `PartitionSpec`s.
AxisNameOrSpecs = Any


@jax.tree_util.register_static
class SplitAxes(tuple[Hashable, ...]):
    """The names of the axes over which one leaf is split. It is static under `jit`."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Layout:
    """An `axis_name` argument, which is static under `jit`. It holds names or specs, never both."""

    names: AxisName = None
    specs: tuple[PartitionSpec, ...] = ()
    specs_treedef: Any = None

    @classmethod
    def from_specs(cls, specs: PyTree) -> "Layout":
        leaves, treedef = jax.tree.flatten(specs)
        return cls(None, tuple(leaves), treedef)

    @classmethod
    def parse(cls, argument: str, value: AxisNameOrSpecs) -> "Layout":
        """Checks the argument of an op. Any hashable may name an axis, as in `vmap`."""
        if value is None:
            return cls()
        are_specs = [isinstance(leaf, PartitionSpec) for leaf in jax.tree.leaves(value)]
        if are_specs and all(are_specs):
            return cls.from_specs(value)
        names = axis_tuple(value)
        if any(are_specs) or not all(isinstance(name, Hashable) for name in names):
            raise ArgumentTypeError(
                f"`{argument}` is {value!r}; pass a mesh axis, a tuple of them, or the leaves' "
                "`PartitionSpec`s"
            )
        return cls(names if isinstance(value, list) else value)

    @property
    def has_specs(self) -> bool:
        return self.specs_treedef is not None

    def split_axes(self, tree: PyTree, stacked: Sequence[bool] | None = None) -> list[SplitAxes]:
        """For each leaf, the axes over which it is split.

        A leaf that `stacked` marks has one layer per index of axis 0. It gets the axes over which
        each of its layers is split.
        """
        if stacked is None:
            stacked = [False] * len(jax.tree.leaves(tree))
        if self.has_specs:
            pairs = zip(self._leaf_specs(tree), stacked, strict=True)
            return [_axes_in_spec(spec[1:] if is_stacked else spec) for spec, is_stacked in pairs]
        splits = _axes_by_type(self.names, jax.tree.leaves(tree))
        for i, (split, is_stacked) in enumerate(zip(splits, stacked, strict=True)):
            if split and is_stacked:
                raise ArgumentError(
                    f"`axis_name` does not say whether the stacked leaf {paths(tree)[i]!r} is "
                    "split between its layers or within them; pass the parameters' "
                    "`PartitionSpec`s in its place"
                )
        return splits

    def unchecked_axes(self) -> SplitAxes:
        """The mesh axes over which `split_axes` only assumes that every leaf is split.

        These are the named axes of several shards under `shard_map(..., check_vma=False)`.
        """
        mesh = jax.sharding.get_abstract_mesh()
        return SplitAxes(
            name
            for name in axis_tuple(self.names)
            if name in mesh.manual_axes and mesh.shape[name] > 1 and not tracks_varying(name)
        )

    def _leaf_specs(self, tree: PyTree) -> list[tuple]:
        """The entries of each leaf's spec. None stands for a replicated subtree."""
        prefix = self.specs_treedef.unflatten(self.specs)
        specs, treedef = jax.tree.flatten(prefix, is_leaf=lambda x: x is None)
        try:
            subtrees = treedef.flatten_up_to(tree)
        except (ValueError, TypeError):
            raise ArgumentError(
                f"`axis_name` has the structure {treedef}; "
                f"pass specs for {paths(tree)}, or a prefix"
            ) from None
        pairs = zip(specs, subtrees, strict=True)
        return [tuple(spec or ()) for spec, subtree in pairs for _ in jax.tree.leaves(subtree)]


def _axes_in_spec(entries: tuple) -> SplitAxes:
    names = tuple(name for entry in entries for name in axis_tuple(entry))
    shard_count(names or None)  # Checks that the axes enclose the call.
    return SplitAxes(names)


def _axes_by_type(axis_name: AxisName, leaves: list[Any]) -> list[SplitAxes]:
    """A leaf is split over each named axis, unless its type says that it is replicated there."""
    shard_count(axis_name)  # Checks that the axes enclose the call.
    names = axis_tuple(axis_name)
    untracked = {name for name in names if not tracks_varying(name)}
    return [
        SplitAxes(name for name in names if name in untracked or name in varying_axes(leaf))
        for leaf in leaves
    ]
