"""Shake-shake regularization."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import as_arrays, boolean, scalar
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.dtypes import floating, widen_alike
from fnops._core.errors import ArgumentError
from fnops._core.keys import checked_key, example_keys
from fnops._core.op import op
from fnops._sharding.collectives import AxisName
from fnops._sharding.explicit import reshard_like, reshard_rows_like
from fnops._sharding.varying import unify_varying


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
    first, count = arrays[0], len(arrays)
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.result_type(*arrays)
    if not first.ndim or any(x.shape != first.shape for x in arrays):
        raise ArgumentError(
            f"`branches` have the shapes {[x.shape for x in arrays]}; pass a list of arrays of one "
            "shape, (B, ...)"
        )
    arrays = [reshard_like(x, first) for x in widen_alike(*arrays)]
    if training is False:
        return _combined(arrays, [jnp.asarray(1 / count, arrays[0].dtype)] * count).astype(dtype)

    def draw(key: Array) -> Array:
        # Normalized exponentials are uniform on the simplex. None of these is 0.
        return -jnp.log(jax.random.uniform(key, (2, count), jnp.float32, minval=2.0**-24))

    draws = jax.vmap(draw)(example_keys(checked_key(key), first.shape[0], axis_name))
    draws = jnp.where(scalar("training", boolean("training", training), bool), draws, 1)
    draws = reshard_rows_like(draws, first).astype(arrays[0].dtype)
    shares, inner = draws / draws.sum(2, keepdims=True), range(1, first.ndim)
    alpha, beta = ([jnp.expand_dims(shares[:, j, i], inner) for i in range(count)] for j in (0, 1))
    return _shaken(*unify_varying((arrays, alpha, beta))).astype(dtype)


def _combined(arrays: list[Array], weights: list[Array]) -> Array:
    first, *rest = map(jnp.multiply, arrays, weights)
    return sum(rest, first)


@custom_jvp
def _shaken(arrays: list[Array], alpha: list[Array], beta: list[Array]) -> Array:
    return _combined(arrays, alpha)


_shaken.defjvp(lambda primals, tangents: (_shaken(*primals), _combined(tangents[0], primals[2])))
