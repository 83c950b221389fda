"""The value and gradient of a user's loss on one example."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from fnops._core.dtypes import floating
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.trees.paths import PyTree
from fnops._sharding.batches import batch_mesh_axes, reshard_batch
from fnops._sharding.explicit import gather_over
from fnops._sharding.varying import cast_varying_as_result
from fnops.loops._keys import with_mappable_keys
from fnops.loops._params import Arguments

# From one example to `(loss, aux), [the gradient of each weight]`.
ExampleGrad = Callable[[tuple], tuple[tuple[Array, PyTree], list[Array]]]


def example_grad(loss: Callable, arguments: Arguments, *, has_aux: bool) -> ExampleGrad:
    """`value_and_grad(loss)` at the parameters, as a function of one example of the batch."""
    batch = reshard_batch(arguments.batch)
    # One example's gradient cannot be split over the mesh axes that split the examples.
    gather = functools.partial(gather_over, mesh_axes=batch_mesh_axes(batch))
    params, shared = jax.tree.map(gather, (arguments.params, arguments.shared))

    def loss_and_aux(weights: list[Array], example: tuple) -> tuple[Array, PyTree]:
        keywords = {} if shared is None else {"shared": shared.merge(shared.weights)}
        result = with_mappable_keys(lambda x: loss(params.merge(weights), *x, **keywords))(example)
        return _checked_result(result, has_aux)

    # Inside `shard_map`, the gradient of a replicated weight would be summed across the shards.
    weights = cast_varying_as_result(
        lambda weights: jax.vmap(loss_and_aux, (None, 0))(weights, batch)[0], params.weights
    )
    return lambda example: jax.value_and_grad(loss_and_aux, has_aux=True)(weights, example)


def _checked_result(result: Any, has_aux: bool) -> tuple[Array, PyTree]:
    """What `loss` returned, as a scalar and the aux or None."""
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
