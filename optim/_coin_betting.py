"""Recursive coin betting: a gambler whose betting fractions are another gambler's bets."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from fnops._core.errors import error_context
from fnops._core.trees.layout import AxisNameOrSpecs
from fnops._core.trees.paths import PyTree
from fnops._core.values import flush_subnormals, nan_unless
from fnops._special.norms.reduction import Reduction
from fnops.tree import norm as tree_norm
from optim import _hyperparameters as check
from optim._hyperparameters import Scalar
from optim._leaves import Leaves, wide_copy, wide_zeros
from optim._moments import one_if_zero
from optim._rules import apply_rule
from optim._transform import make_transform


class _Round(NamedTuple):
    max_norm: Array
    growth: Array  # 1 - g . v, by which the outer wealth is multiplied.
    wealth: Array  # The outer wealth after this round.


def _inner_bet(wealth: Array, total: Array, squares: Array) -> tuple[Array, Array]:
    """The fraction of its wealth that each inner gambler bets, and the bet."""
    fraction = _within_half(-2 * total / (5 + squares))
    return fraction, fraction * wealth


def _within_half(x: Array) -> Array:
    return jnp.clip(x, -0.5, 0.5)


def _rule(
    g: Array, start: Array, wealth: Array, total: Array, squares: Array, w: Array, outer: _Round
) -> tuple:
    """One round of a leaf's inner gamblers: the update, and their new state."""
    fraction, bet = _inner_bet(wealth, total, squares)
    # The outer gambler's coin lies within +-2, and the inner ones need theirs within +-1.
    coin = g / one_if_zero(outer.max_norm) / outer.growth / 2
    coin = jnp.where(coin * (bet - _within_half(bet)) < 0, 0, coin)
    z = coin / (1 - coin * fraction)
    wealth, total, squares = wealth - bet * coin, total + z, squares + z * z
    offset = outer.wealth * _within_half(_inner_bet(wealth, total, squares)[1])
    return (start - w) + offset, start, wealth, total, squares


@jax.jit(static_argnums=0)
def _outer_round(
    whole: Reduction, gradients: list[Array], norm: Array, state: "CoinBettingState"
) -> tuple[Array, Array]:
    """The largest norm so far, and the factor `1 - g . v` by which the outer wealth grows."""
    dtype = state.wealth.dtype
    message = "recursive_coin_betting: the gradient's L1 norm must be finite"
    norm = flush_subnormals(nan_unless(norm < jnp.inf, norm.astype(dtype), message))
    max_norm = jnp.maximum(state.max_norm, norm)
    inner = zip(*map(jax.tree.leaves, state[3:]), strict=True)
    losses = [
        g.astype(dtype)
        / one_if_zero(max_norm)
        * _within_half(_inner_bet(*gambler)[1]).astype(dtype)
        for g, gambler in zip(gradients, inner, strict=True)
    ]
    return max_norm, 1 - whole.sum(losses) if losses else jnp.ones((), dtype)


class CoinBettingState(NamedTuple):
    """The state of `recursive_coin_betting`.

    Attributes:
        wealth: The outer gambler's, in units of `initial_wealth`.
        max_norm: The largest L1 norm of a whole gradient so far.
        start: The parameters that `init` saw.
        inner_wealth: That of each entry's inner gambler.
        inner_sum: The sum of the gradients of its log-wealth.
        inner_squares: The sum of their squares.

    Examples:
        >>> print(optim.recursive_coin_betting().init(jnp.ones(2)).wealth)
        1.0
    """

    wealth: Array
    max_norm: Array
    start: PyTree
    inner_wealth: PyTree
    inner_sum: PyTree
    inner_squares: PyTree


def recursive_coin_betting(
    *, initial_wealth: Scalar = 1.0, axis_name: AxisNameOrSpecs = None
) -> optax.GradientTransformationExtraArgs:
    """An optimizer with no learning rate, from Cutkosky and Sarlos (arXiv:1905.12721).

    The parameters are those that `init` saw, plus a bet `wealth * v`. With `g` the gradient over
    the largest L1 norm seen so far, a step is

        wealth *= 1 - g . v
        v = the next bets of the inner gamblers, after the coins g / (1 - g . v) / 2

    Each entry has an inner gambler, whose bets lie from -1/2 to 1/2. The scale of the loss has no
    effect. The state holds four arrays for each leaf, and `update` needs `params`.

    Args:
        initial_wealth: The scale of the first steps. Wealth grows or shrinks exponentially from it.
        axis_name: As in `lamb`.

    Examples:
        >>> optimizer, w = optim.recursive_coin_betting(), jnp.zeros(())
        >>> state = optimizer.init(w)
        >>> for _ in range(200):
        ...     updates, state = optimizer.update(1e-6 * (w - 30), state, w)
        ...     w = optax.apply_updates(w, updates)
        >>> print(f"{w:.1f}")
        30.0
    """
    with error_context("recursive_coin_betting"):
        initial_wealth = check.positive("initial_wealth", initial_wealth)
        layout = check.layout(axis_name)

    def init(params: PyTree) -> CoinBettingState:
        start = wide_copy(params)
        dtype = jnp.result_type(jnp.float32, *(w.real for w in jax.tree.leaves(start)))
        ones = jax.tree.map(lambda zeros: zeros + 1, wide_zeros(params))
        scalars = jnp.ones((), dtype), jnp.zeros((), dtype)
        return CoinBettingState(*scalars, start, ones, wide_zeros(params), wide_zeros(params))

    def update(
        updates: PyTree, state: CoinBettingState, params: PyTree
    ) -> tuple[PyTree, CoinBettingState]:
        leaves = Leaves(state.start)
        gradients = leaves.gradients(updates, real=True)
        weights = leaves.float_weights(params, gradients)
        pairs = zip(gradients, jax.tree.leaves(state.start), strict=True)
        filled = [jnp.zeros_like(w) if g is None else jnp.asarray(g) for g, w in pairs]
        whole = Reduction(None, tuple(map(tuple, layout.split_axes(leaves.unflatten(filled)))))
        norm = tree_norm(leaves.unflatten(filled), 1, axis_name=axis_name)
        max_norm, growth = _outer_round(whole, filled, norm, state)
        wealth = state.wealth * growth
        outer = _Round(max_norm, growth, initial_wealth * wealth)
        updates, *trees = apply_rule(
            _rule, leaves, gradients, state=state[2:], hp=outer, per_leaf=weights
        )
        return updates, CoinBettingState(wealth, max_norm, *trees)

    return make_transform("recursive_coin_betting", CoinBettingState, init, update)
