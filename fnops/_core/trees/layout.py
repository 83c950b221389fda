"""An `axis_name` that says how a tree's leaves are split: by names alone, or by specs."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import jax
from jax.sharding import PartitionSpec

from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.trees.paths import PyTree, paths
from fnops._sharding.collectives import AxisName, axis_tuple, shard_count

# Names of mesh axes; or a tree, or tree prefix, with the leaves' `PartitionSpec`s.
Layout = Any


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class FrozenLayout:
    """As an argument of a jitted function, it is static. It holds names or specs."""

    names: AxisName = None
    specs: tuple[PartitionSpec, ...] = ()
    structure: Any = None

    @classmethod
    def of(cls, name: str, layout: Layout) -> "FrozenLayout":
        if layout is None:
            return cls()
        leaves, structure = jax.tree.flatten(layout)
        are_specs = [isinstance(leaf, PartitionSpec) for leaf in leaves]
        if are_specs and all(are_specs):
            return cls(None, tuple(leaves), structure)
        names = axis_tuple(layout)
        if any(are_specs) or not all(isinstance(n, Hashable) for n in names):
            raise ArgumentTypeError(
                f"`{name}` is {layout!r}; pass a mesh axis, a tuple of them, or the leaves' "
                "`PartitionSpec`s"
            )
        return cls(names if isinstance(layout, list) else layout)

    def splits(self, tree: PyTree) -> list[tuple[Hashable, ...]]:
        """For each leaf, the axes in its spec."""
        return list(map(spec_axes, leaf_specs(self.structure.unflatten(self.specs), tree)))


def leaf_specs(layout: Layout, tree: PyTree) -> list[tuple]:
    """The entries of each leaf's spec."""
    specs, structure = jax.tree.flatten(layout, is_leaf=lambda x: x is None)
    try:
        subtrees = structure.flatten_up_to(tree)
    except (ValueError, TypeError):
        raise ArgumentError(
            f"`axis_name` has the structure {structure}; pass specs for {paths(tree)}, or a prefix"
        ) from None
    pairs = zip(specs, subtrees, strict=True)
    return [tuple(spec or ()) for spec, subtree in pairs for _ in jax.tree.leaves(subtree)]


def spec_axes(entries: tuple) -> tuple[Hashable, ...]:
    """The mesh axes in these entries of a spec, which must enclose the call."""
    names = tuple(name for entry in entries for name in axis_tuple(entry))
    shard_count(names or None)
    return names
