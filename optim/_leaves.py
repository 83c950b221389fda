"""Lining up the leaves of gradients, parameters, state and masks."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.dtypes import wide_dtype
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops.tree._leaves import numeric_leaf
from fnops.tree._masks import Mask, leaf_mask
from fnops.tree._paths import PyTree, listing, paths


def wide_zeros(params: PyTree) -> PyTree:
    """Zeros shaped and sharded like `params`, in at least float32."""
    leaves, structure = jax.tree.flatten(params)
    for path, leaf in zip(paths(params), leaves, strict=True):
        numeric_leaf("params", path, leaf)
    return structure.unflatten(jnp.zeros_like(w, wide_dtype(jnp.result_type(w))) for w in leaves)


class Leaves:
    """The leaves that an optimizer works on: those of `template`, a tree from its state.

    Where `template` has None, other trees may hold anything, so a whole equinox model can stand for
    its filtered parameters.
    """

    def __init__(self, template: PyTree) -> None:
        self._template = template
        self._slots, self._structure = jax.tree.flatten(template, is_leaf=lambda x: x is None)
        self.paths = paths(template)

    def of(self, name: str, tree: PyTree) -> list[Any]:
        """The leaves of `tree`, which is the argument `name`."""
        try:
            nodes = self._structure.flatten_up_to(tree)
        except (ValueError, TypeError):
            raise self._mismatch(name, tree) from None
        leaves = [node for node, slot in zip(nodes, self._slots, strict=True) if slot is not None]
        if not jax.tree_util.all_leaves(leaf for leaf in leaves if leaf is not None):
            raise self._mismatch(name, tree)
        return leaves

    def gradients(self, updates: PyTree) -> list[Array | None]:
        """The gradients. None marks a frozen leaf."""
        gradients = self._shaped("updates", updates)
        for path, g in zip(self.paths, gradients, strict=True):
            if g is not None and not jnp.issubdtype(jnp.result_type(g), jnp.inexact):
                raise ArgumentTypeError(
                    f"`updates` has dtype {jnp.result_type(g)} at {path!r}; pass float gradients, "
                    "and None for a leaf that is not trained"
                )
        return gradients

    def weights(self, params: PyTree) -> list[Array]:
        if params is None and self.paths:
            raise ArgumentError("`params` is missing; call `update(gradients, state, params)`")
        weights = self._shaped("params", params)
        return [numeric_leaf("params", *pair) for pair in zip(self.paths, weights, strict=True)]

    def flags(self, name: str, mask: Mask, weights: list[Array]) -> list[bool | Array]:
        return leaf_mask(name, mask, self.tree(weights))

    def tree(self, leaves: Iterable[Any]) -> PyTree:
        """The inverse of `of`."""
        rest = iter(leaves)
        return self._structure.unflatten(None if s is None else next(rest) for s in self._slots)

    def _shaped(self, name: str, tree: PyTree) -> list[Any]:
        leaves = self.of(name, tree) if self.paths else []
        for path, leaf, own in zip(
            self.paths, leaves, jax.tree.leaves(self._template), strict=True
        ):
            if leaf is not None and jnp.shape(leaf) != jnp.shape(own):
                raise ArgumentError(
                    f"`{name}` has shape {jnp.shape(leaf)} at {path!r}, but `init` saw "
                    f"{jnp.shape(own)}; pass arrays shaped like the parameters"
                )
        return leaves

    def _mismatch(self, name: str, tree: PyTree) -> ArgumentError:
        own, other = set(self.paths), set(paths(tree))
        differences = [
            f"{label} {listing(sorted(names))}"
            for label, names in (("lacks", own - other), ("has the extra leaves", other - own))
            if names
        ]
        return ArgumentError(
            f"`{name}` {' and '.join(differences) or 'has other containers'}; "
            "pass a tree with the structure of the parameters that `init` saw"
        )
