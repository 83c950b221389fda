"""Lining up the leaves of gradients, parameters, state and masks."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import Tracer

from fnops._core.dtypes import wide_dtype
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.trees.leaves import numeric_leaf, numeric_tree
from fnops._core.trees.masks import Mask, leaf_mask
from fnops._core.trees.paths import PyTree, describe_difference, paths


def wide_zeros(params: PyTree) -> PyTree:
    """Zeros shaped and sharded like `params`, in at least float32."""
    leaves, structure = jax.tree.flatten(numeric_tree("params", params))
    return structure.unflatten(map(_zeros_beside, leaves))


def _zeros_beside(w: Array) -> Array:
    zeros = jnp.zeros_like(w, wide_dtype(jnp.result_type(w)))
    if not isinstance(w, Tracer):
        return zeros
    # With Auto mesh axes, only what is computed from an array takes its sharding.
    return jnp.where(False, lax.stop_gradient(w).astype(zeros.dtype), zeros)


class Leaves:
    """The leaves that an optimizer works on: those of `template`, a tree from its state.

    A transform that keeps no such tree passes the gradients, and says so in `origin`. Where
    `template` has None, other trees may hold anything, so a whole equinox model can stand for its
    filtered parameters. Without `shaped`, only the structure of `template` is binding.
    """

    def __init__(
        self, template: PyTree, origin: str = "the parameters that `init` saw", shaped: bool = True
    ) -> None:
        self._slots, self._structure = jax.tree.flatten(template, is_leaf=lambda x: x is None)
        self._origin, self._shaped = origin, shaped
        self.paths = paths(template)

    def gradients(self, updates: PyTree, *, real: bool = False) -> list[Array | None]:
        """The gradients. None marks a frozen leaf."""
        gradients, kind = self._of("updates", updates), jnp.floating if real else jnp.inexact
        for path, g in zip(self.paths, gradients, strict=True):
            if g is not None and not jnp.issubdtype(jnp.result_type(g), kind):
                raise ArgumentTypeError(
                    f"`updates` has dtype {jnp.result_type(g)} at {path!r}; pass float gradients, "
                    "and None for a leaf that is not trained"
                )
        return gradients

    def weights(self, params: PyTree) -> list[Array]:
        if params is None and self.paths:
            raise ArgumentError("`params` is missing; call `update(gradients, state, params)`")
        weights = self._of("params", params)
        return [numeric_leaf("params", *pair) for pair in zip(self.paths, weights, strict=True)]

    def float_weights(self, params: PyTree, gradients: list[Array | None]) -> list[Array]:
        """`weights`, for a rule that takes their norms."""
        weights = self.weights(params)
        for path, w, g in zip(self.paths, weights, gradients, strict=True):
            if g is not None and not jnp.issubdtype(jnp.result_type(w), jnp.inexact):
                raise ArgumentTypeError(
                    f"`params` has dtype {jnp.result_type(w)} at {path!r}; pass a float array, or "
                    "None as the gradient of a leaf that is not trained"
                )
        return weights

    def check(self, params: PyTree) -> None:
        """For a transform that needs no parameters: any that it is given must still match."""
        if params is not None:
            self._of("params", params)

    def flags(self, name: str, mask: Mask, weights: list[Array]) -> list[bool | Array]:
        return leaf_mask(name, mask, self.tree(weights))

    def tree(self, leaves: Iterable[Any]) -> PyTree:
        """A tree like `template` with these leaves."""
        rest = iter(leaves)
        return self._structure.unflatten(None if s is None else next(rest) for s in self._slots)

    def _of(self, name: str, tree: PyTree) -> list[Any]:
        if tree is None and not self.paths:
            return []
        try:
            nodes = self._structure.flatten_up_to(tree)
        except (ValueError, TypeError):
            raise self._mismatch(name, tree) from None
        pairs = [pair for pair in zip(nodes, self._slots, strict=True) if pair[1] is not None]
        if not jax.tree_util.all_leaves(leaf for leaf, _ in pairs if leaf is not None):
            raise self._mismatch(name, tree)
        for path, (leaf, own) in zip(self.paths, pairs, strict=True):
            shapes = getattr(leaf, "shape", ()), getattr(own, "shape", ())
            if self._shaped and leaf is not None and shapes[0] != shapes[1]:
                raise ArgumentError(
                    f"`{name}` has shape {shapes[0]} at {path!r}; "
                    f"pass {shapes[1]}, as in {self._origin}"
                )
        return [leaf for leaf, _ in pairs]

    def _mismatch(self, name: str, tree: PyTree) -> ArgumentError:
        return ArgumentError(
            f"`{name}` {describe_difference(tree, self._structure.unflatten(self._slots))}; "
            f"pass a tree with the structure of {self._origin}"
        )
