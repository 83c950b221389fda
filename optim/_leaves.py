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
from fnops._core.trees.paths import PyTree, describe_difference, paths


def wide_zeros(params: PyTree) -> PyTree:
    """Zeros shaped and sharded like `params`, in at least float32."""
    return jax.tree.map(_wide_zeros_like, numeric_tree("params", params))


def wide_copy(params: PyTree) -> PyTree:
    """`params` in at least float32, in new buffers, so that a caller can donate both."""
    return jax.tree.map(
        lambda zeros, w: zeros + jnp.asarray(w).astype(zeros.dtype), wide_zeros(params), params
    )


def _wide_zeros_like(w: Array) -> Array:
    zeros = jnp.zeros_like(w, wide_dtype(jnp.result_type(w)))
    if not isinstance(w, Tracer):
        return zeros
    # With Auto mesh axes, an array takes the sharding of `w` only if it is computed from `w`.
    return jnp.where(False, lax.stop_gradient(w).astype(zeros.dtype), zeros)


class Leaves:
    """Flattens gradients and parameters in the order of a template, and checks that they match it.

    Where the template has None, other trees may hold anything. A whole equinox model can therefore
    stand for its filtered parameters.

    Args:
        template: A tree of the state that is shaped as the parameters. A transform without one
            passes the gradients.
        template_name: What error messages call the template.
        check_shapes: Whether leaves must have the template's shapes as well as its structure.
    """

    def __init__(
        self,
        template: PyTree,
        template_name: str = "the parameters that `init` saw",
        *,
        check_shapes: bool = True,
    ) -> None:
        # A slot is a leaf of the template, or None.
        self._slots, self._treedef = jax.tree.flatten(template, is_leaf=lambda x: x is None)
        self._template_name, self._check_shapes = template_name, check_shapes
        self.paths = paths(template)

    def gradients(self, updates: PyTree, *, real: bool = False) -> list[Array | None]:
        """The flat gradients, where None marks a frozen leaf. `real` refuses complex ones."""
        gradients = self._flatten("updates", updates)
        kind = jnp.floating if real else jnp.inexact
        for path, g in zip(self.paths, gradients, strict=True):
            if g is not None and not jnp.issubdtype(jnp.result_type(g), kind):
                raise ArgumentTypeError(
                    f"`updates` has dtype {jnp.result_type(g)} at {path!r}; pass float gradients, "
                    "and None for a leaf that is not trained"
                )
        return gradients

    def weights(self, params: PyTree) -> list[Array]:
        """The flat parameters, for a transform that needs them."""
        if params is None and self.paths:
            raise ArgumentError("`params` is missing; call `update(gradients, state, params)`")
        weights = self._flatten("params", params)
        return [numeric_leaf("params", *pair) for pair in zip(self.paths, weights, strict=True)]

    def float_weights(self, params: PyTree, gradients: list[Array | None]) -> list[Array]:
        """As `weights`, but each leaf that has a gradient must be a float or complex array."""
        weights = self.weights(params)
        for path, w, g in zip(self.paths, weights, gradients, strict=True):
            if g is not None and not jnp.issubdtype(jnp.result_type(w), jnp.inexact):
                raise ArgumentTypeError(
                    f"`params` has dtype {jnp.result_type(w)} at {path!r}; pass a float array, or "
                    "None as the gradient of a leaf that is not trained"
                )
        return weights

    def check_optional(self, params: PyTree) -> None:
        """Checks the parameters, if any were passed, for a transform that does not need them."""
        if params is not None:
            self._flatten("params", params)

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        """A tree like the template with these leaves."""
        remaining = iter(leaves)
        return self._treedef.unflatten(
            None if slot is None else next(remaining) for slot in self._slots
        )

    def _flatten(self, name: str, tree: PyTree) -> list[Any]:
        """What the argument `name` holds at each leaf of the template."""
        if tree is None and not self.paths:
            return []
        try:
            nodes = self._treedef.flatten_up_to(tree)
        except (ValueError, TypeError):
            raise self._structure_error(name, tree) from None
        pairs = [(x, slot) for x, slot in zip(nodes, self._slots, strict=True) if slot is not None]
        if not jax.tree_util.all_leaves(leaf for leaf, _ in pairs if leaf is not None):
            raise self._structure_error(name, tree)
        for path, (leaf, slot) in zip(self.paths, pairs, strict=True):
            shape, expected = getattr(leaf, "shape", ()), getattr(slot, "shape", ())
            if self._check_shapes and leaf is not None and shape != expected:
                raise ArgumentError(
                    f"`{name}` has shape {shape} at {path!r}; "
                    f"pass {expected}, as in {self._template_name}"
                )
        return [leaf for leaf, _ in pairs]

    def _structure_error(self, name: str, tree: PyTree) -> ArgumentError:
        return ArgumentError(
            f"`{name}` {describe_difference(tree, self._treedef.unflatten(self._slots))}; "
            f"pass a tree with the structure of {self._template_name}"
        )
