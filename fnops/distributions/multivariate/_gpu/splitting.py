"""The draws of `node_by_node`, from one loop whose passes grow with the log of the classes.

A pass makes one attempt at every node whose parent has finished.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.values import any_across_vmap
from fnops._sharding.varying import unify_varying
from fnops.distributions._sampling import MOST_TRIES
from fnops.distributions.discrete._binomial import attempt_binomial
from fnops.distributions.multivariate._splitting import Splits, in_pairs

_UNKNOWN = -1


def all_nodes_at_once(splits: Splits, trials: Array) -> Array:
    nodes = len(splits.rare)

    @jax.vmap
    def attempt(own: Splits, tries: Array, n: Array, children: Array) -> tuple[Array, Array]:
        is_ready = jnp.all(n != _UNKNOWN)
        known = jnp.maximum(n, 0).astype(own.rare.dtype)
        fewer, rejected = attempt_binomial(own.key, tries, known, own.rare)
        is_new = is_ready & (children[0] == _UNKNOWN) & (~rejected | (tries >= MOST_TRIES - 1))
        return tries + is_ready.astype(tries.dtype), jnp.where(
            is_new[None], own.children(n, fewer), children
        )

    def one_pass(state: tuple[Array, Array]) -> tuple[Array, Array]:
        tries, counts = state
        tries, children = attempt(splits, tries, counts[:nodes], in_pairs(counts[1:]))
        return tries, jnp.concatenate([counts[:1], lax.collapse(children, 0, 2)])

    unknown = jnp.full((2 * nodes, *trials.shape), _UNKNOWN, trials.dtype)
    start = unify_varying((jnp.zeros(nodes, jnp.int32), jnp.concatenate([trials[None], unknown])))
    return lax.while_loop(lambda state: any_across_vmap(state[1] == _UNKNOWN), one_pass, start)[1]
