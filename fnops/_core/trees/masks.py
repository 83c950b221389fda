"""Turning any form of a mask over parameters into one bool per leaf."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.core import Tracer

from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.trees.paths import PyTree, format_paths, paths, restructure_like


class PathSelector(abc.ABC):
    """A mask that chooses leaves by path. `fnops.tree.Selector` adds the public methods."""

    @abc.abstractmethod
    def _select(self, leaf_paths: list[str]) -> list[bool]:
        """Whether each path is selected."""


Mask = bool | PathSelector | Callable[[PyTree], PyTree] | PyTree


def leaf_mask(name: str, mask: Mask, params: PyTree) -> list[bool | Array]:
    """One flag per leaf of `params`: a Python bool, unless the mask was traced."""
    if not jax.tree.leaves(params):
        return []
    if mask is None:
        raise ArgumentError(f"`{name}` is None; pass True for every leaf, or False for none")
    if _is_function(mask):
        mask = mask(params)  # pyright: ignore[reportCallIssue]
    if not any(isinstance(choice, PathSelector) for choice in jax.tree.leaves(mask)):
        # nnx.Optimizer passes boxed parameters to `init`, and bare ones to `update`.
        mask = restructure_like(mask, params)
    choices, treedef = jax.tree.flatten(mask, is_leaf=lambda node: isinstance(node, PathSelector))
    try:
        subtrees = treedef.flatten_up_to(params)
    except (ValueError, TypeError):
        raise ArgumentError(
            f"`{name}` does not match the parameters; pass a bool, a Selector, or a tree of bools "
            f"that is a prefix of them. Its paths are {format_paths(paths(mask)) or 'none'}, "
            f"and theirs are {format_paths(paths(params))}"
        ) from None
    flags = []
    for choice, subtree in zip(choices, subtrees, strict=True):
        if isinstance(choice, PathSelector):
            flags += choice._select(paths(subtree))
        elif _is_bool(choice):
            flag = choice if isinstance(choice, Tracer) else bool(choice)
            flags += [flag] * len(jax.tree.leaves(subtree))
        else:
            raise ArgumentTypeError(
                f"`{name}` holds {choice!r}; pass one bool per leaf or subtree, "
                "or choose by name with `include` or `exclude`"
            )
    return flags


def _is_function(mask: Mask) -> bool:
    """An equinox module full of bools is callable too, but is a tree."""
    if not callable(mask):
        return False
    return isinstance(mask, jax.tree_util.Partial) or not all(map(_is_bool, jax.tree.leaves(mask)))


def _is_bool(value: Any) -> bool:
    if isinstance(value, np.generic | np.ndarray | Array):
        return value.dtype == bool and value.ndim == 0
    return isinstance(value, bool)
