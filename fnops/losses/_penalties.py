"""Penalties on the size of arrays and parameters."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import decaying_scalar
from fnops._core.dtypes import inexact, widen, widen_alike
from fnops._core.errors import error_context
from fnops._core.op import as_array, op
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.trees.leaves import numeric_leaf
from fnops._core.trees.masks import Mask, leaf_mask
from fnops._core.trees.paths import PyTree, paths
from fnops._core.values import masked, nan_unless
from fnops._special.magnitudes import safe_abs


def _l2(x: Array, scale: ArrayLike) -> Array:
    """`scale * sum(|x|**2) / 2`. It scales first, since the squares may leave the float range."""
    return jnp.sum((x * (jnp.asarray(scale, x.dtype) / 2) * x.conj()).real)


def _l1(x: Array, scale: Array) -> Array:
    """`scale * sum(|x|)`."""
    return jnp.sum(scale * (jnp.abs(x) if jnp.iscomplexobj(x) else safe_abs(x)))


@op()
def l2_loss(x: ArrayLike) -> Array:
    """`sum(|x|**2) / 2`, a scalar in at least float32.

    This is TensorFlow's `l2_loss`. optax's is elementwise.

    Examples:
        >>> print(fnops.l2_loss([1, 0, 3, 2]))
        7.0
    """
    return _l2(widen(inexact("x", x)), 1)


def l2_penalty(params: PyTree, scale: ArrayLike = 1.0, *, mask: Mask = True) -> Array:
    """`scale` times the sum of `l2_loss` over the chosen leaves: its gradient is `scale * w`.

    Keras's `L2(c)` omits the half, and so is `scale=2 * c`.

    Args:
        params: A pytree of arrays.
        scale: A scalar of at least 0.
        mask: Which leaves count: a bool, a `Selector`, a tree or tree prefix of bools, or a
            function from `params` to such a tree.

    Returns:
        A scalar in at least float32, which is 0 if no leaf is chosen.

    Examples:
        >>> params = {"kernel": jnp.array([3.0, 4.0]), "bias": jnp.array([100.0])}
        >>> print(fnops.l2_penalty(params, 2.0, mask=fnops.tree.exclude("bias")))
        25.0
    """
    return _tree_penalty("l2_penalty", _l2, params, scale=scale, mask=mask)


def l1_penalty(params: PyTree, scale: ArrayLike = 1.0, *, mask: Mask = True) -> Array:
    """`scale * sum(|w|)` over the chosen leaves: Keras's `L1(scale)`. Otherwise as `l2_penalty`.

    A weight of exactly 0 has the gradient 0, where `jnp.abs` gives 1 and so pushes it away.

    Examples:
        >>> print(jax.grad(fnops.l1_penalty)(jnp.array([-3.0, 0.0, 4.0]), 0.5))
        [-0.5  0.   0.5]
    """
    return _tree_penalty("l1_penalty", _l1, params, scale=scale, mask=mask)


@allows_scalar_transfers
def _tree_penalty(
    op_name: str, penalty: Callable, params: PyTree, *, scale: ArrayLike, mask: Mask
) -> Array:
    """Reads `mask` outside `jit`, since the leaves that it leaves out need not be arrays."""
    with error_context(op_name):
        flags = leaf_mask("mask", mask, params)
        selected = [
            (numeric_leaf("params", path, leaf), None if flag is True else flag)
            for path, leaf, flag in zip(paths(params), jax.tree.leaves(params), flags, strict=True)
            if flag is not False
        ]
        return _sum_over_leaves(op_name, penalty, selected, as_array("scale", scale))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _sum_over_leaves(
    op_name: str, penalty: Callable, selected: list[tuple[Array, Array | None]], scale: Array
) -> Array:
    """`selected` pairs each leaf with its traced flag, or with None if it surely counts."""
    leaves = [masked(flag, jnp.asarray(leaf)) for leaf, flag in selected]
    leaves = widen_alike(*leaves or [jnp.zeros((), jnp.float32)])
    scale = decaying_scalar("scale", scale, leaves[0].real.dtype)
    scale = nan_unless(scale >= 0, scale, f"{op_name}: `scale` must not be negative")
    return functools.reduce(jnp.add, (penalty(leaf, scale) for leaf in leaves))
