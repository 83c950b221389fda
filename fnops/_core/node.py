"""Frozen dataclasses that are pytrees."""

import dataclasses
import inspect
from typing import Any, Self, dataclass_transform

import jax

from fnops._core.transfers import allows_scalar_transfers

STATIC = {"static": True}  # As a field's metadata: it is part of the structure, and not a leaf.


@dataclass_transform(eq_default=False, frozen_default=True)
class Node:
    """Makes each subclass a frozen dataclass and a pytree of its fields.

    Unflattening bypasses `__init__`, since transforms pass leaves that are not arrays.
    """

    def __init_subclass__(cls) -> None:
        generate = "__init__" not in vars(cls) and _adds_fields(cls)
        dataclasses.dataclass(frozen=True, eq=False, init=generate)(cls)
        if cls.__module__.startswith("fnops."):
            _let_numbers_through(cls)
        fields = dataclasses.fields(cls)  # pyright: ignore[reportArgumentType]
        static = [f.name for f in fields if f.metadata.get("static")]
        dynamic = [f.name for f in fields if f.name not in static]

        def flatten(node: Node) -> tuple[list, tuple]:
            children = [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in dynamic]
            return children, tuple(getattr(node, name) for name in static)

        def unflatten(options: tuple, children: Any) -> Node:
            values = zip([*static, *dynamic], [*options, *children], strict=True)
            return object.__new__(cls)._set(**dict(values))

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def _set(self, **fields: Any) -> Self:
        """Fills the fields of a new object."""
        vars(self).update(fields)
        return self

    def _replace(self, **fields: Any) -> Self:
        """A copy with some fields changed, and nothing checked."""
        return object.__new__(type(self))._set(**vars(self) | fields)


def _let_numbers_through(cls: type) -> None:
    """Makes the public methods, many of which run eagerly, work under the transfer guard."""
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and (name == "__init__" or not name.startswith("_")):
            setattr(cls, name, allows_scalar_transfers(method, is_constructor=name == "__init__"))


def _adds_fields(cls: type) -> bool:
    return any("ClassVar" not in str(kind) for kind in inspect.get_annotations(cls).values())
