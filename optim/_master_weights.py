"""Float32 copies of half-precision parameters."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from fnops._core.dtypes import wide_dtype
from fnops._core.errors import error_context
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.trees.paths import PyTree
from optim._leaves import Leaves, wide_zeros
from optim._rules import as_transform, check_state


class MasterWeightsState(NamedTuple):
    """The state of `with_master_weights`.

    Attributes:
        weights: The parameters, in at least float32.
        inner_state: That of the wrapped transform.

    Examples:
        >>> print(optim.with_master_weights(optax.sgd(0.1)).init(jnp.float16(1)).weights.dtype)
        float32
    """

    weights: PyTree
    inner_state: Any


def with_master_weights(
    transform: optax.GradientTransformation | optax.MultiSteps,
) -> optax.GradientTransformationExtraArgs:
    """Runs `transform` on float32 copies of the parameters, which it keeps in the state.

    A step below half a unit in the last place is lost on a half-precision parameter. Here steps add
    up in the copy, and each update moves the parameter to the copy's rounded value, as nearly as
    the gradient's dtype can. So wrap the whole chain, and call `init` again after changing such
    parameters by other means. `update` needs `params`.

    Examples:
        >>> sgd, w = optim.with_master_weights(optax.sgd(1e-3)), jnp.ones((), jnp.bfloat16)
        >>> state = sgd.init(w)
        >>> for _ in range(250):
        ...     updates, state = sgd.update(jnp.ones_like(w), state, w)
        ...     w = optax.apply_updates(w, updates)
        >>> print(w)
        0.75
    """
    with error_context("with_master_weights"):
        inner = as_transform("transform", transform)

    @allows_scalar_transfers
    def init(params: PyTree) -> MasterWeightsState:
        with error_context(
            "with_master_weights"
        ):  # A sum, so never the same buffer, which may be donated.
            copies = jax.tree.map(lambda zero, w: zero + _like(w, zero), wide_zeros(params), params)
        return MasterWeightsState(copies, inner.init(copies))

    @allows_scalar_transfers
    def update(
        updates: PyTree, state: Any, params: PyTree = None, **extra_args: Any
    ) -> tuple[PyTree, MasterWeightsState]:
        with error_context("with_master_weights"):
            leaves = Leaves(check_state(state, MasterWeightsState).weights)
            gradients, weights = leaves.gradients(updates), leaves.weights(params)
        # A parameter that is wide itself needs no help, and may have been changed since.
        pairs = zip(weights, jax.tree.leaves(state.weights), strict=True)
        copies = [copy if _is_narrow(w) else _like(w, copy) for w, copy in pairs]
        wide = [None if g is None else _like(g, c) for g, c in zip(gradients, copies, strict=True)]
        steps, inner_state = inner.update(
            leaves.tree(wide), state.inner_state, leaves.tree(copies), **extra_args
        )
        results = list(map(_follow, gradients, leaves.gradients(steps), weights, copies))
        updates, copies = (leaves.tree(result[i] for result in results) for i in range(2))
        return updates, MasterWeightsState(copies, inner_state)

    return optax.GradientTransformationExtraArgs(init, update)


def _follow(
    gradient: Array | None, step: Array | None, w: Array, copy: Array
) -> tuple[Array | None, Array]:
    if gradient is None or step is None:
        return None, copy
    copy = copy + _like(step, copy)
    if _is_narrow(w):
        # `reduce_precision`, because XLA may skip a cast to half precision and back.
        info = jnp.finfo(w.dtype)
        rounded = jax.lax.reduce_precision(copy, jnp.finfo(copy.dtype).nexp, info.nmant)
        step = rounded - _like(w, copy)
    return _like(step, gradient), copy


def _is_narrow(w: Array) -> bool:
    dtype = jnp.result_type(w)
    return jnp.issubdtype(dtype, jnp.floating) and dtype != wide_dtype(dtype)


def _like(x: Array, other: Array) -> Array:
    return jnp.asarray(x).astype(jnp.result_type(other))
