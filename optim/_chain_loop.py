"""The compiled loop of `sample_chains`."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from fnops._core.errors import ArgumentTypeError, error_context
from fnops._core.trees.paths import PyTree
from fnops._sharding.explicit import replicate_axes
from fnops._sharding.varying import unify_varying
from optim._reseed import reseed


class Chain(NamedTuple):
    params: PyTree
    sampler_state: PyTree
    batch_key: Array


class Kernel(NamedTuple):
    """The transition of one Markov chain."""

    loss: Callable[..., Array]
    sampler: optax.GradientTransformationExtraArgs
    batch_size: int | None

    def init(self, params: PyTree, key: Array) -> Chain:
        noise_key, batch_key = jax.random.split(key)
        return Chain(params, reseed(self.sampler.init(params), noise_key), batch_key)

    def step(self, chain: Chain, data: PyTree) -> tuple[Chain, Array]:
        """The chain after one step, and whether its loss was finite."""
        params, state, key = chain
        if self.batch_size is not None:
            key, rows_key = jax.random.split(key)
            data = _draw_batch(rows_key, data, self.batch_size)
        loss = functools.partial(_scalar_loss, self.loss)
        value, gradients = jax.value_and_grad(loss)(params, data)
        updates, state = self.sampler.update(gradients, state, params)
        return Chain(optax.apply_updates(params, updates), state, key), jnp.isfinite(value)


class Loop(NamedTuple):
    """`burn_in` steps of all chains, and then `num_samples` draws that are `thin` steps apart."""

    kernel: Kernel
    collect: Callable[[PyTree], PyTree]
    burn_in: int
    num_samples: int
    thin: int
    report_progress: Callable[[Array], None] | None

    def run(self, chains: Chain, data: PyTree, done: Array | None) -> tuple[PyTree, Chain, Array]:
        """The draws, the chains, and whether each stayed finite. `done` steps came before."""

        @jax.jit  # Both loops share its trace.
        def step(index: Array, carry: tuple, data: PyTree) -> tuple:
            chains, is_finite = jax.vmap(self.kernel.step, (0, None))(carry[0], data)
            if self.report_progress is not None:
                self.report_progress(index + 1)
            return chains, carry[1] & is_finite

        def draw(slot: Array, state: tuple) -> tuple:
            (carry, draws), first = state, self.burn_in + slot * self.thin
            carry = lax.fori_loop(0, self.thin, lambda i, c: step(first + i, c, data), carry)
            keep = functools.partial(lax.dynamic_update_index_in_dim, index=slot, axis=1)
            return carry, jax.tree.map(keep, draws, collect(carry[0].params))

        collect = jax.jit(jax.vmap(self.collect))
        # Inside `shard_map`, a chain varies along every axis along which its key or its data does.
        carry = unify_varying((chains, jnp.ones(len(chains.batch_key), bool), data))[:2]
        if self.burn_in:
            start = 0 if done is None else done
            carry = lax.fori_loop(start, self.burn_in, lambda i, c: step(i, c, data), carry)
        draws = jax.tree.map(self._slots, collect(carry[0].params))
        (chains, is_finite), draws = lax.fori_loop(0, self.num_samples, draw, (carry, draws))
        # No step makes a weight finite again, so the last position tells of all the draws.
        for w in jax.tree.leaves(chains.params):
            is_finite &= jnp.isfinite(w).all(tuple(range(1, w.ndim)))
        return draws, chains, is_finite

    def _slots(self, x: Array) -> Array:
        return jnp.repeat(jnp.zeros_like(x)[:, None], self.num_samples, 1)


def _draw_batch(key: Array, data: PyTree, batch_size: int) -> PyTree:
    """Draws examples with replacement."""
    num_examples = jax.tree.leaves(data)[0].shape[0]
    rows = jax.random.randint(key, (batch_size,), 0, num_examples)
    return jax.tree.map(lambda x: replicate_axes(x, 0)[rows], data)


@error_context("sample_chains")
def _scalar_loss(loss: Callable[..., Array], params: PyTree, data: PyTree) -> Array:
    value = loss(params) if data is None else loss(params, data)
    if not jax.tree_util.all_leaves([value]):
        raise ArgumentTypeError(
            f"`loss` gives a {type(value).__name__}; return the scalar alone, as in "
            "`lambda *args: loss(*args)[0]`, and compute what you want to keep in `collect`"
        )
    if jnp.ndim(value):
        raise ArgumentTypeError(f"`loss` gives shape {value.shape}; return its mean, a scalar")
    return value
