"""Shake-shake regularization."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import as_arrays, boolean, scalar
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.dtypes import common_dtype, floating, widen_alike
from fnops._core.errors import ArgumentError
from fnops._core.keys import checked_key, example_keys
from fnops._core.op import op
from fnops._sharding.collectives import AxisName
from fnops._sharding.explicit import reshard_like, reshard_rows_like
from fnops._sharding.varying import unify_varying


def _mix(branches: list[Array], weights: list[Array]) -> Array:
    """`sum(weights[i] * branches[i])`."""
    first, *rest = map(jnp.multiply, branches, weights)
    return sum(rest, first)


@custom_jvp
def _shake(branches: list[Array], alpha: list[Array], beta: list[Array]) -> Array:
    """The value mixes the branches by `alpha`, and the derivative mixes them by `beta`."""
    return _mix(branches, alpha)


@_shake.defjvp
def _shake_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (branches, alpha, beta), (dbranches, _, _) = primals, tangents
    return _shake(branches, alpha, beta), _mix(dbranches, beta)


@op(
    static=("axis_name",),
    flags=("training",),
    prepare={"branches": as_arrays, "key": lambda _, key: key if key is None else checked_key(key)},
)
def shake_shake(
    branches: Sequence[ArrayLike] | ArrayLike,
    *,
    key: Array | None,
    training: bool | Array,
    axis_name: AxisName = None,
) -> Array:
    """`sum(alpha[i] * branches[i])`, whose derivative is that of `sum(beta[i] * branches[i])`.

    Each example draws its own `alpha` and `beta`, independently and uniformly from the weights that
    are positive and sum to 1. For two branches they are `U(0, 1)` and its complement, as in
    Gastaldi, "Shake-Shake regularization" (arXiv:1705.07485). Inference takes the mean.

    Args:
        branches: A list of arrays of one shape `(B, ...)`, or an array that stacks them.
        key: May be None if `training` is the Python value False.
        training: A bool, which may be traced.
        axis_name: `shard_map` or `vmap` axes that split the batch. Pass all shards the same key:
            they then draw what one device would.

    Returns:
        An array of shape `(B, ...)`, in the branches' float dtype.

    Examples:
        >>> branches = jnp.zeros((2, 1)), jnp.ones((2, 1))
        >>> print(fnops.shake_shake(branches, key=None, training=False).ravel())
        [0.5 0.5]
    """
    arrays = [floating("branches", x) for x in as_arrays("branches", branches)]
    first, count, dtype = arrays[0], len(arrays), common_dtype(*arrays)
    if not first.ndim or any(x.shape != first.shape for x in arrays):
        raise ArgumentError(
            f"`branches` have the shapes {[x.shape for x in arrays]}; pass a list of arrays of one "
            "shape, (B, ...)"
        )
    arrays = [reshard_like(x, first) for x in widen_alike(*arrays)]
    if training is False:
        return _mix(arrays, [jnp.asarray(1 / count, arrays[0].dtype)] * count).astype(dtype)
    keys = example_keys(checked_key(key), first.shape[0], axis_name)
    alpha, beta = _sample_weights(keys, arrays, training)
    return _shake(*unify_varying((arrays, alpha, beta))).astype(dtype)


def _sample_weights(
    keys: Array, branches: list[Array], training: bool | Array
) -> tuple[list[Array], list[Array]]:
    """`alpha` and `beta`, broadcastable against the branches. In inference they are equal."""
    first, count = branches[0], len(branches)

    def exponentials(key: Array) -> Array:  # None of them is 0 or infinite.
        return -jnp.log(jax.random.uniform(key, (2, count), jnp.float32, minval=2.0**-24))

    draws = jax.vmap(exponentials)(keys)
    draws = jnp.where(scalar("training", boolean("training", training), bool), draws, 1)
    draws = reshard_rows_like(draws, first).astype(first.dtype)
    weights = draws / draws.sum(2, keepdims=True)  # These are uniform on the simplex.
    alpha, beta = (
        [jnp.expand_dims(weights[:, j, i], range(1, first.ndim)) for i in range(count)]
        for j in (0, 1)
    )
    return alpha, beta
