"""Multinomial draws, by splitting the trials down a binary tree whose leaves are the classes.

Each split is a binomial draw with a key of its own. The tree is stored as a heap along axis 0:
node `i` has the children `2 * i + 1` and `2 * i + 2`, and the classes come last.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._special.quotients import fraction
from fnops.distributions.discrete._binomial import draw_binomial


class Splits(NamedTuple):
    """One for each node that has children."""

    key: Array
    rare: Array  # The chance of the less likely child.
    is_left_rare: Array

    @classmethod
    def of(cls, key: Array, chances: Array) -> "Splits":
        """For at least two classes, which lie along axis 0."""
        left, right = in_pairs(_masses(chances)[1:]).swapaxes(0, 1)
        rare = fraction(jnp.minimum(left, right), jnp.maximum(left, right))
        # With keys of the `rbg` kind, `vmap` would change the draws.
        data = jax.random.bits(key, (len(rare), 2), jnp.uint32)
        return cls(jax.random.wrap_key_data(data, impl="threefry2x32"), rare, left <= right)

    def children(self, trials: Array, fewer: Array) -> Array:
        """At one node, both children's trials, from those of the less likely."""
        fewer = jnp.clip(fewer, 0, trials)  # As a float, `trials` may have been rounded up.
        left = jnp.where(self.is_left_rare, fewer, trials - fewer)
        return jnp.stack([left, trials - left])


def node_by_node(splits: Splits, trials: Array) -> Array:
    """The trials of every node, from those of the root."""

    def split(counts: Array, node: tuple[Array, Splits]) -> tuple[Array, None]:
        (i, own), n = node, lax.dynamic_index_in_dim(counts, node[0], keepdims=False)
        fewer = draw_binomial(own.key, n.astype(own.rare.dtype), own.rare, 1 - own.rare)
        return lax.dynamic_update_slice_in_dim(counts, own.children(n, fewer), 2 * i + 1, 0), None

    start = jnp.broadcast_to(trials, (2 * len(splits.rare) + 1, *trials.shape))
    return lax.scan(split, start, (jnp.arange(len(splits.rare)), splits))[0]


def in_pairs(x: Array) -> Array:
    return x.reshape(len(x) // 2, 2, *x.shape[1:])


def _masses(chances: Array) -> Array:
    """For each node, the chance of all classes below it."""
    masses, missing = chances, len(chances) - 1
    while missing:
        count = missing - missing // 2  # The last missing nodes, whose children are all known.
        children = masses[missing + 1 - 2 * count : missing + 1]
        masses, missing = jnp.concatenate([in_pairs(children).sum(1), masses]), missing - count
    return masses
