"""Looking into masks and optimizer states."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax

from fnops._core.errors import ArgumentError, error_context
from fnops._core.text import table
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.trees.masks import Mask, leaf_mask
from fnops._core.trees.paths import PyTree, paths, restructure_like
from optim._lamb import LambState
from optim._lars import LarsState
from optim._scaling import TrustRatioState

_STATES_WITH_RATIOS = (LambState, LarsState, TrustRatioState)


@allows_scalar_transfers
def trust_ratios(state: PyTree) -> PyTree:
    """The last step's trust ratios, as a tree like the parameters, from a state however nested.

    Each leaf is a scalar, or has one entry per layer if it is stacked. The parts of an
    `optax.partition` are put together, with 1 for the leaves that have no ratio.

    Examples:
        >>> lars, w = optax.chain(optax.clip(10.0), optim.lars(0.1)), {"w": jnp.array(-4.0)}
        >>> _, state = lars.update({"w": jnp.array(0.002)}, lars.init(w), w)
        >>> print(f"{optim.trust_ratios(state)['w']:.2f}")
        2.00
    """
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, _STATES_WITH_RATIOS))
    ratio_trees = [_ratios_of(node) for node in nodes if isinstance(node, _STATES_WITH_RATIOS)]
    with error_context("trust_ratios"):
        if not ratio_trees:
            raise ArgumentError(
                "`state` holds no trust ratios; pass a state that contains that of `optim.lamb`, "
                "`optim.lars` or `optim.scale_by_trust_ratio`"
            )
        merged = functools.reduce(_merge, ratio_trees)
    return jax.tree.map(
        lambda r: jnp.ones((), jnp.float32) if _is_masked(r) else r, merged, is_leaf=_is_masked
    )


def describe(params: PyTree, **masks: Mask) -> str:
    """A table of each leaf's path and shape, and of which masks hold for it.

    Examples:
        >>> params = {"dense": {"bias": jnp.zeros(4), "kernel": jnp.zeros((3, 4))}}
        >>> print(optim.describe(params, decay=optim.exclude("bias")))
        path          shape   decay
        dense/bias    (4,)    no
        dense/kernel  (3, 4)  yes
    """
    shapes = [str(getattr(leaf, "shape", ())) for leaf in jax.tree.leaves(params)]
    columns = [["path", *paths(params)], ["shape", *shapes]]
    with error_context("describe"):
        for name, mask in masks.items():
            columns.append([name, *("yes" if on else "no" for on in leaf_mask(name, mask, params))])
    return table(list(zip(*columns, strict=True)))


def _ratios_of(state: Any) -> PyTree:
    """The ratios, with the parameters' flax annotations if another tree of the state has them."""
    if isinstance(state, TrustRatioState):
        return state.trust_ratios
    like_params = state.mu if isinstance(state, LambState) else state.velocity
    return restructure_like(state.trust_ratios, like_params)


def _is_masked(node: Any) -> bool:
    return isinstance(node, optax.MaskedNode)


def _merge(first: PyTree, second: PyTree) -> PyTree:
    """Fills each tree's masked nodes from the other tree. One may stand for a whole subtree."""
    if _is_masked(first) or _is_masked(second):
        return second if _is_masked(first) else first
    if jax.tree_util.all_leaves([first]):
        raise ArgumentError("`state` holds two ratios for one leaf; pass the part that you mean")
    # This descends by one level: every child of `first` counts as a leaf.
    return jax.tree.map(
        _merge, first, second, is_leaf=lambda node: node is not first and node is not None
    )
