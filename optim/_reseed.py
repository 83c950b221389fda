"""Fresh noise for a sampler's state."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from fnops._core.errors import ArgumentTypeError, error_context
from fnops._core.keys import checked_key, mappable_key
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.trees.paths import PyTree
from optim._noise import new_stream
from optim._psgld import PsgldState
from optim._sghmc import SghmcState
from optim._sgld import LangevinState

_SAMPLER_STATES = (LangevinState, PsgldState, SghmcState)


@allows_scalar_transfers
def reseed(state: PyTree, key: Array) -> PyTree:
    """The same state, however nested, with each noise stream replaced by an independent one.

    `optax.add_noise` is reseeded too. A state that was stacked by `vmap` gets one stream per entry,
    and a state without noise comes back as it is. With `nnx.Optimizer`, set its `opt_state` to
    `reseed(optimizer.opt_state, key)`: `nnx.state(optimizer)` no longer shows what is a stream.

    Examples:
        >>> sampler = optim.sgld(0.1, key=jax.random.key(0))
        >>> keys = jax.random.split(jax.random.key(1), 4)
        >>> states = jax.vmap(lambda key: optim.reseed(sampler.init(0.0), key))(keys)
        >>> updates, _ = jax.vmap(sampler.update)(jnp.zeros(4), states)
        >>> len(set(updates.tolist()))
        4
    """
    with error_context("reseed"):
        key = mappable_key(checked_key(key))
        if isinstance(state, optax.GradientTransformation):
            raise ArgumentTypeError("`state` is the sampler itself; pass what its `init` returned")
    keys = (jax.random.fold_in(key, index) for index in itertools.count())

    def reseed_node(node: Any) -> Any:
        if isinstance(node, _SAMPLER_STATES):
            # A flax box may wrap the stream, so it is mapped as a tree.
            return node._replace(
                key=jax.tree.map(lambda old: new_stream(next(keys), old.shape[:-1]), node.key)
            )
        if isinstance(node, optax.AddNoiseState):
            return node._replace(rng_key=_key_like(node.rng_key, next(keys)))
        return node

    return jax.tree.map(
        reseed_node, state, is_leaf=lambda x: isinstance(x, (*_SAMPLER_STATES, optax.AddNoiseState))
    )


def _key_like(old: Array, key: Array) -> Array:
    """A new key, derived from `key`, with the shape and the type of `old`."""
    data = jax.random.bits(key, jax.random.key_data(old).shape, jnp.uint32)
    if jnp.issubdtype(old.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(old))
    return data
