"""Multinomial draws, by splitting the trials down a binary tree whose leaves are the classes.

Each split is a binomial draw with a key of its node. The tree is stored as a heap along axis 0:
node `i` has the children `2 * i + 1` and `2 * i + 2`, and the classes come last.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._special.arithmetic import fraction
from fnops.distributions.discrete._binomial import sample_binomial


class Splits(NamedTuple):
    """How each inner node divides its trials between its two children."""

    key: Array
    rare_prob: Array  # The probability of the less likely child.
    is_left_rare: Array

    @classmethod
    def of(cls, key: Array, probs: Array) -> "Splits":
        """The splits for two or more classes, whose probabilities lie along axis 0."""
        left, right = in_pairs(_subtree_probs(probs)[1:]).swapaxes(0, 1)
        rare_prob = fraction(jnp.minimum(left, right), jnp.maximum(left, right))
        # With keys of the `rbg` kind, `vmap` would change the draws.
        data = jax.random.bits(key, (len(rare_prob), 2), jnp.uint32)
        return cls(jax.random.wrap_key_data(data, impl="threefry2x32"), rare_prob, left <= right)

    def children(self, trials: Array, rare_count: Array) -> Array:
        """The trials of one node's two children, given those of the less likely child."""
        rare_count = jnp.clip(
            rare_count, 0, trials
        )  # As a float, `trials` may have been rounded up.
        left = jnp.where(self.is_left_rare, rare_count, trials - rare_count)
        return jnp.stack([left, trials - left])


def node_by_node(splits: Splits, trials: Array) -> Array:
    """The trials of every node, from those of the root."""

    def split(counts: Array, indexed_node: tuple[Array, Splits]) -> tuple[Array, None]:
        i, node = indexed_node
        n, p = lax.dynamic_index_in_dim(counts, i, keepdims=False), node.rare_prob
        children = node.children(n, sample_binomial(node.key, n.astype(p.dtype), p, 1 - p))
        return lax.dynamic_update_slice_in_dim(counts, children, 2 * i + 1, 0), None

    start = jnp.broadcast_to(trials, (2 * len(splits.rare_prob) + 1, *trials.shape))
    return lax.scan(split, start, (jnp.arange(len(splits.rare_prob)), splits))[0]


def in_pairs(x: Array) -> Array:
    return x.reshape(len(x) // 2, 2, *x.shape[1:])


def _subtree_probs(probs: Array) -> Array:
    """For each node, the probability of all classes below it."""
    totals, missing = probs, len(probs) - 1
    while missing:
        count = missing - missing // 2  # The last missing nodes, whose children are all known.
        children = totals[missing + 1 - 2 * count : missing + 1]
        totals, missing = jnp.concatenate([in_pairs(children).sum(1), totals]), missing - count
    return totals
