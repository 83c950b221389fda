"""Frozen dataclasses that are pytrees."""

import dataclasses
import inspect
from typing import Any, Self, dataclass_transform

import jax

from fnops._core.transfers import allows_scalar_transfers

STATIC = {"static": True}  # Metadata for a field that is part of the treedef, and not a leaf.


@dataclass_transform(eq_default=False, frozen_default=True)
class Node:
    """Makes each subclass a frozen dataclass and a pytree of its fields.

    Unflattening bypasses `__init__`, since transforms pass leaves that are not arrays.
    """

    def __init_subclass__(cls) -> None:
        generates_init = "__init__" not in vars(cls) and _adds_fields(cls)
        dataclasses.dataclass(frozen=True, eq=False, init=generates_init)(cls)
        if cls.__module__.startswith("fnops."):
            _allow_scalar_transfers_in_methods(cls)
        fields = dataclasses.fields(cls)  # pyright: ignore[reportArgumentType]
        static = [f.name for f in fields if f.metadata.get("static")]
        dynamic = [f.name for f in fields if f.name not in static]

        def flatten(node: Node) -> tuple[list, tuple]:
            children = [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in dynamic]
            return children, tuple(getattr(node, name) for name in static)

        def unflatten(static_values: tuple, children: Any) -> Node:
            values = zip([*static, *dynamic], [*static_values, *children], strict=True)
            return object.__new__(cls)._set(**dict(values))

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def _set(self, **fields: Any) -> Self:
        """Fills the fields of a new object."""
        vars(self).update(fields)
        return self

    def _replace(self, **fields: Any) -> Self:
        """Returns a copy with some fields changed. It runs no checks."""
        return object.__new__(type(self))._set(**vars(self) | fields)


def _allow_scalar_transfers_in_methods(cls: type) -> None:
    """Makes the public methods, many of which run eagerly, work under the transfer guard."""
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and (name == "__init__" or not name.startswith("_")):
            setattr(cls, name, allows_scalar_transfers(method, is_constructor=name == "__init__"))


def _adds_fields(cls: type) -> bool:
    return any("ClassVar" not in str(hint) for hint in inspect.get_annotations(cls).values())
