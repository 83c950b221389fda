"""A user's loss of one example, as a function of the float leaves of its parameters."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fnops._core.dtypes import floating
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.trees.boxes import inherits, is_flax_box
from fnops._core.trees.paths import PyTree
from fnops._sharding.batches import reshard_batch
from fnops._sharding.varying import cast_varying_as_result
from fnops.loops._batch_size import batch_size
from fnops.loops._keys import drawing_alone


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Params:
    """The leaves of a tree of parameters. Each is in one of three lists, and None in the others."""

    trained: list[Array | None]  # Floats.
    fixed: list[Array | None]  # Other arrays.
    static: tuple = dataclasses.field(metadata={"static": True})  # Such as activation functions.
    structure: Any = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, params: PyTree) -> "Params":
        leaves, structure = jax.tree.flatten(params)
        kinds = list(_kinds(params))
        if leaves and "trained" not in kinds:
            raise ArgumentTypeError(
                "`params` holds no float arrays; pass the model's weights first"
            )
        trained, fixed, static = (
            [leaf if kind == wanted else None for leaf, kind in zip(leaves, kinds, strict=True)]
            for wanted in ("trained", "fixed", "static")
        )
        return cls(trained, fixed, tuple(static), structure)

    @property
    def weights(self) -> list[Array]:
        return [w for w in self.trained if w is not None]

    def like(self, values: Iterable[Any]) -> PyTree:
        """The user's tree with `values` for the weights, and None for all else."""
        return self.structure.unflatten(self._spread(values))

    def whole(self, weights: Iterable[Array]) -> PyTree:
        """The user's tree with other weights."""
        choices = zip(self._spread(weights), self.fixed, self.static, strict=True)
        return self.structure.unflatten(next(x for x in xs if x is not None) for xs in choices)

    def _spread(self, values: Iterable[Any]) -> list[Any]:
        rest = iter(values)
        return [None if w is None else next(rest) for w in self.trained]


def _kinds(params: PyTree) -> Iterator[str]:
    """Per leaf. In an equinox module, a Python float is a setting, such as a dropout rate."""
    for node in jax.tree.leaves(params, _is_module):
        if inherits(node, "flax", "Module"):
            _check_only_parameters(node)
        numbers = () if inherits(node, "equinox", "Module") else (float, complex)
        for leaf in jax.tree.leaves(node):
            if isinstance(leaf, Array | np.ndarray | np.generic):
                yield "trained" if jnp.issubdtype(leaf.dtype, jnp.inexact) else "fixed"
            else:
                yield "trained" if isinstance(leaf, numbers) else "static"


def _is_module(node: Any) -> bool:
    return inherits(node, "equinox", "Module") or inherits(node, "flax", "Module")


def _check_only_parameters(module: Any) -> None:
    if not all(inherits(box, "flax", "Param") for box in jax.tree.leaves(module, is_flax_box)):
        raise ArgumentTypeError(
            "`params` is a flax module with other state than `nnx.Param`, which would count as "
            "weights; pass the `params` of `graph, params, rest = nnx.split(model, nnx.Param, ...)`"
        )


def checked(params: PyTree, batch: tuple) -> tuple[Params, tuple]:
    """The arguments of a per-example function, ready for `jit`."""
    batch_size("batch", batch)
    return Params.of(params), batch


def example_gradient(
    loss: Callable, has_aux: bool, params: Params, batch: tuple
) -> Callable[[tuple], tuple[tuple[Array, PyTree], list[Array]]]:
    """The function from one example to `(loss, aux), gradients of the weights`."""

    def scalar(weights: list[Array], example: tuple) -> tuple[Array, PyTree]:
        result: Any = drawing_alone(lambda x: loss(params.whole(weights), *x))(example)
        is_pair = issubclass(type(result), tuple | list) and len(result) == 2
        if is_pair != has_aux:
            fix = (
                "return a scalar, or use `has_aux` if it is offered"
                if is_pair
                else "`has_aux` needs (loss, aux)"
            )
            raise ArgumentTypeError(f"`loss` returns a {type(result).__name__}; {fix}")
        value, aux = result if has_aux else (result, None)
        if (value := floating("loss(...)", value)).ndim:
            raise ArgumentError(
                f"`loss` returns shape {value.shape}; it sees one example, without a batch axis, "
                "and must return a scalar, such as the sum"
            )
        return value, aux

    batch = reshard_batch(batch)
    # Left replicated inside `shard_map`, each example's gradient would be summed across shards.
    weights = cast_varying_as_result(
        lambda w: jax.vmap(scalar, (None, 0))(w, batch)[0], params.weights
    )
    return lambda example: jax.value_and_grad(scalar, has_aux=True)(weights, example)
