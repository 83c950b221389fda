"""Groups of weights, each of which is clipped alone."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax import Array

from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.op import as_array
from fnops._core.trees.masks import Mask, leaf_mask
from fnops._core.trees.paths import PyTree, format_paths, paths
from fnops.loops._params import Params


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Groups:
    """The groups' `names`, or None if all weights form one, and each weight's group number."""

    names: tuple[str, ...] | None
    of_weight: tuple[int, ...]

    @property
    def numbers(self) -> range:
        return range(1 if self.names is None else len(self.names))

    def split(self, per_weight: Sequence[Any]) -> list[list[Any]]:
        pairs = list(zip(self.of_weight, per_weight, strict=True))
        return [[x for group, x in pairs if group == number] for number in self.numbers]

    def by_name(self, per_group: Sequence[Any]) -> Any:
        return per_group[0] if self.names is None else dict(zip(self.names, per_group, strict=True))


def checked_groups(groups: Any) -> dict[str, Mask] | None:
    if groups is not None and (not isinstance(groups, Mapping) or not groups):
        given = "empty" if isinstance(groups, Mapping) else f"a {type(groups).__name__}"
        raise ArgumentTypeError(
            f"`groups` is {given}; pass a dict with a mask for each name, such as "
            '{"head": fnops.tree.include("head"), "body": fnops.tree.exclude("head")}'
        )
    return None if groups is None else dict(groups)


def limits_by_group(max_norm: Any, groups: Mapping[str, Mask] | None) -> list[Array]:
    """The `max_norm` of each group."""
    if not isinstance(max_norm, Mapping):
        return [as_array("max_norm", max_norm)] * len(groups or [None])
    if groups is None:
        raise ArgumentError("`max_norm` is a dict; pass a scalar, or pass `groups` with its names")
    if set(max_norm) != set(groups):
        raise ArgumentError(
            f"`max_norm` has the names {list(max_norm)}, and `groups` {list(groups)}; "
            "pass one limit for each group"
        )
    return [as_array(f"max_norm[{name!r}]", max_norm[name]) for name in groups]


def assign_groups(groups: Mapping[str, Mask] | None, tree: PyTree, params: Params) -> Groups:
    """`params` is `tree`, split. A leaf that is no weight may be in any number of groups."""
    if groups is None:
        return Groups(None, (0,) * len(params.weights))
    flags = {name: leaf_mask(f"groups[{name!r}]", mask, tree) for name, mask in groups.items()}
    if not all(isinstance(flag, bool) for flag in jax.tree.leaves(list(flags.values()))):
        raise ArgumentTypeError("`groups` holds traced bools; build the masks outside `jit`")
    owners = [
        (path, [name for name in groups if flags[name][i]])
        for i, (path, weight) in enumerate(zip(paths(tree), params.trained, strict=True))
        if weight is not None
    ]
    if missing := [path for path, names in owners if not names]:
        raise ArgumentError(f"no group holds {format_paths(missing)}; put each leaf in one group")
    if repeated := [(path, names) for path, names in owners if len(names) > 1]:
        names = repeated[0][1]
        leaves = format_paths([path for path, others in repeated if others == names])
        raise ArgumentError(
            f"the groups {' and '.join(map(repr, names))} each hold {leaves}; "
            "put each leaf in one group"
        )
    numbers = {name: number for number, name in enumerate(groups)}
    return Groups(tuple(groups), tuple(numbers[names[0]] for _, names in owners))
