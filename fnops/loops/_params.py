"""A tree of parameters, split into the weights that get gradients and all other leaves."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fnops._core.errors import ArgumentTypeError
from fnops._core.trees.boxes import inherits, is_flax_box
from fnops._core.trees.paths import PyTree
from fnops.loops._batch_size import batch_size


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Params:
    """The leaves of a tree of parameters. Each is in one of three lists, and None in the others."""

    trained: list[Array | None]  # Floats.
    fixed: list[Array | None]  # Other arrays.
    static: tuple = dataclasses.field(metadata={"static": True})  # Such as activation functions.
    structure: Any = dataclasses.field(metadata={"static": True})

    @classmethod
    def split(cls, tree: PyTree) -> "Params":
        (leaves, structure), kinds = jax.tree.flatten(tree), list(_leaf_kinds(tree))
        trained, fixed, static = (
            [leaf if kind == wanted else None for leaf, kind in zip(leaves, kinds, strict=True)]
            for wanted in ("trained", "fixed", "static")
        )
        return cls(trained, fixed, tuple(static), structure)

    @property
    def weights(self) -> list[Array]:
        return [w for w in self.trained if w is not None]

    def unflatten(self, values: Iterable[Any]) -> PyTree:
        """The user's tree with `values` in place of the weights, and None for all other leaves."""
        return self.structure.unflatten(self._per_leaf(values))

    def merge(self, weights: Iterable[Array]) -> PyTree:
        """The user's whole tree, with other weights."""
        leaves = zip(self._per_leaf(weights), self.fixed, self.static, strict=True)
        return self.structure.unflatten(next(x for x in xs if x is not None) for xs in leaves)

    def _per_leaf(self, per_weight: Iterable[Any]) -> list[Any]:
        values = iter(per_weight)
        return [None if w is None else next(values) for w in self.trained]


def _leaf_kinds(params: PyTree) -> Iterator[str]:
    """Each leaf's kind. A Python float in an equinox module is static, like a dropout rate."""
    for node in jax.tree.leaves(params, _is_module):
        trained_scalars = () if inherits(node, "equinox", "Module") else (float, complex)
        for leaf in jax.tree.leaves(node):
            if isinstance(leaf, Array | np.ndarray | np.generic | jax.ShapeDtypeStruct):
                yield "trained" if jnp.issubdtype(leaf.dtype, jnp.inexact) else "fixed"
            else:
                yield "trained" if isinstance(leaf, trained_scalars) else "static"


def _is_module(node: Any) -> bool:
    return inherits(node, "equinox", "Module") or inherits(node, "flax", "Module")


def _check_only_parameters(module: Any) -> None:
    if not all(inherits(box, "flax", "Param") for box in jax.tree.leaves(module, is_flax_box)):
        raise ArgumentTypeError(
            "`params` is a flax module with other state than `nnx.Param`, which would count as "
            "weights; pass the `params` of `graph, params, rest = nnx.split(model, nnx.Param, ...)`"
        )


class Arguments(NamedTuple):
    """The arguments of a per-example function, in a form that `jit` takes."""

    params: Params
    batch: tuple
    shared: Params | None


def prepare_arguments(params: PyTree, batch: tuple, shared: PyTree) -> Arguments:
    batch_size("batch", batch)
    for node in jax.tree.leaves(params, _is_module):
        if inherits(node, "flax", "Module"):
            _check_only_parameters(node)
    split = Params.split(params)
    if split.trained and not split.weights:
        raise ArgumentTypeError("`params` holds no float arrays; pass the model's weights first")
    return Arguments(split, batch, None if shared is None else Params.split(shared))
