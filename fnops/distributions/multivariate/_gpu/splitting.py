"""The draws of `node_by_node`, in a number of steps that grows with the log of the classes.

Each step makes one attempt at every node whose own trials are known.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.values import any_across_vmap
from fnops._sharding.varying import unify_varying
from fnops.distributions._rejection import MAX_TRIES
from fnops.distributions.discrete._binomial import attempt_binomial
from fnops.distributions.multivariate._splitting import Splits, in_pairs

_UNKNOWN = -1  # This marks a node whose trials have not been drawn yet.


def all_nodes_at_once(splits: Splits, trials: Array) -> Array:
    nodes = len(splits.rare_prob)

    @jax.vmap
    def attempt(node: Splits, tries: Array, n: Array, children: Array) -> tuple[Array, Array]:
        is_ready = jnp.all(n != _UNKNOWN)
        float_n = jnp.maximum(n, 0).astype(node.rare_prob.dtype)
        rare_count, rejected = attempt_binomial(node.key, tries, float_n, node.rare_prob)
        is_done = is_ready & (children[0] == _UNKNOWN) & (~rejected | (tries >= MAX_TRIES - 1))
        tries += is_ready.astype(tries.dtype)
        return tries, jnp.where(is_done[None], node.children(n, rare_count), children)

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        tries, counts = state
        tries, children = attempt(splits, tries, counts[:nodes], in_pairs(counts[1:]))
        return tries, jnp.concatenate([counts[:1], lax.collapse(children, 0, 2)])

    unknown = jnp.full((2 * nodes, *trials.shape), _UNKNOWN, trials.dtype)
    start = unify_varying((jnp.zeros(nodes, jnp.int32), jnp.concatenate([trials[None], unknown])))
    return lax.while_loop(lambda state: any_across_vmap(state[1] == _UNKNOWN), step, start)[1]
