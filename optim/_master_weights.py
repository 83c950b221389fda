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
from optim._leaves import Leaves, wide_copy
from optim._transform import as_transform, checked_state


def _apply_step(
    gradient: Array | None, step: Array | None, w: Array, master: Array
) -> tuple[Array | None, Array]:
    """Adds `step` to one master copy. Returns the update that rounds `w` to it, and the copy."""
    if gradient is None or step is None:
        return None, master
    master = master + _cast_like(step, master)
    if _is_half_precision(w):
        # XLA may skip a cast to half precision and back, but it keeps `reduce_precision`.
        exponent_bits, mantissa_bits = jnp.finfo(master.dtype).nexp, jnp.finfo(w.dtype).nmant
        rounded = jax.lax.reduce_precision(master, exponent_bits, mantissa_bits)
        step = rounded - _cast_like(w, master)
    return _cast_like(step, gradient), master


class MasterWeightsState(NamedTuple):
    """The state of `with_master_weights`.

    Attributes:
        weights: The parameters, in at least float32.
        inner_state: The state of the wrapped transform.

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
        with error_context("with_master_weights"):
            masters = wide_copy(params)
        return MasterWeightsState(masters, inner.init(masters))

    @allows_scalar_transfers
    def update(
        updates: PyTree, state: Any, params: PyTree = None, **extra_args: Any
    ) -> tuple[PyTree, MasterWeightsState]:
        with error_context("with_master_weights"):
            leaves = Leaves(checked_state(state, MasterWeightsState).weights)
            gradients, weights = leaves.gradients(updates), leaves.weights(params)
        # A full-precision parameter is its own master, since the caller may have changed it.
        masters = [
            master if _is_half_precision(w) else _cast_like(w, master)
            for w, master in zip(weights, jax.tree.leaves(state.weights), strict=True)
        ]
        wide_gradients = [
            None if g is None else _cast_like(g, master)
            for g, master in zip(gradients, masters, strict=True)
        ]
        steps, inner_state = inner.update(
            leaves.unflatten(wide_gradients),
            state.inner_state,
            leaves.unflatten(masters),
            **extra_args,
        )
        results = list(map(_apply_step, gradients, leaves.gradients(steps), weights, masters))
        updates = leaves.unflatten(update for update, _ in results)
        new_masters = leaves.unflatten(master for _, master in results)
        return updates, MasterWeightsState(new_masters, inner_state)

    return optax.GradientTransformationExtraArgs(init, update)


def _is_half_precision(w: Array) -> bool:
    dtype = jnp.result_type(w)
    return jnp.issubdtype(dtype, jnp.floating) and dtype != wide_dtype(dtype)


def _cast_like(x: Array, other: Array) -> Array:
    return jnp.asarray(x).astype(jnp.result_type(other))
