"""The graph of a `Joint`: which parts depend on which."""

import graphlib
import inspect
from collections.abc import Collection, Mapping
from typing import Any

from fnops._core.errors import ArgumentError

# The name and parents of each part, with parents before their children.
Graph = tuple[tuple[str, tuple[str, ...]], ...]


def graph_of(parts: Mapping[str, Any]) -> Graph:
    parents = {name: _parents_of(name, parts) for name in sorted(parts)}
    try:
        order = tuple(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise ArgumentError(f"the parts form a cycle, {cycle}; drop one parent") from None
    return tuple((name, parents[name]) for name in order)


def with_descendants(graph: Graph, names: Collection[str]) -> set[str]:
    reached = set(names)
    for name, parents in graph:
        if reached.intersection(parents):
            reached.add(name)
    return reached


def with_ancestors(graph: Graph, names: Collection[str]) -> set[str]:
    reached = set(names)
    for name, parents in reversed(graph):
        if name in reached:
            reached.update(parents)
    return reached


def generations(graph: Graph) -> int:
    """The number of parts on the longest line of descent."""
    depths: dict[str, int] = {}
    for name, parents in graph:
        depths[name] = 1 + max((depths[parent] for parent in parents), default=0)
    return max(depths.values())


def _parents_of(name: str, parts: Mapping[str, Any]) -> tuple[str, ...]:
    """Reads a part's parents from its argument names."""
    if not callable(parts[name]):
        return ()
    parents = []
    for argument in inspect.signature(parts[name]).parameters.values():
        if argument.kind not in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY):
            raise ArgumentError(
                f"part {name!r} takes `{argument}`; give each parent a named argument"
            )
        if argument.name in parts:
            parents.append(argument.name)
        elif argument.default is argument.empty:
            raise ArgumentError(
                f"part {name!r} has the unknown parent {argument.name!r}; pick from {sorted(parts)}"
            )
    return tuple(parents)
