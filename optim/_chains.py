"""Running several Markov chains of a sampler."""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.core import Tracer
from jax.sharding import NamedSharding

from fnops._core.arguments import below_limit, checked_count, function
from fnops._core.dtypes import floating
from fnops._core.errors import ArgumentTypeError, error_context
from fnops._core.keys import checked_key, mappable_key
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.trees.paths import PyTree
from fnops._sharding.explicit import replicate_axes
from fnops._sharding.varying import unify_varying
from optim._chain_checks import check_memory, check_sharding, checked_data
from optim._progress import progress_bar
from optim._reseed import reseed
from optim._transform import as_transform


class _Chain(NamedTuple):
    params: PyTree
    sampler_state: PyTree
    batch_key: Array


class _Kernel(NamedTuple):
    """The transition of one Markov chain."""

    loss: Callable[..., Array]
    sampler: optax.GradientTransformationExtraArgs
    batch_size: int | None

    def init(self, params: PyTree, key: Array) -> _Chain:
        noise_key, batch_key = jax.random.split(key)
        return _Chain(params, reseed(self.sampler.init(params), noise_key), batch_key)

    def step(self, chain: _Chain, data: PyTree) -> tuple[_Chain, Array]:
        """The chain after one step, and whether its loss was finite."""
        params, state, key = chain
        if self.batch_size is not None:
            key, rows_key = jax.random.split(key)
            data = _draw_batch(rows_key, data, self.batch_size)
        loss = functools.partial(_scalar_loss, self.loss)
        value, gradients = jax.value_and_grad(loss)(params, data)
        updates, state = self.sampler.update(gradients, state, params)
        return _Chain(optax.apply_updates(params, updates), state, key), jnp.isfinite(value)


@allows_scalar_transfers
def sample_chains(
    loss: Callable[..., Array],
    params: PyTree,
    sampler: optax.GradientTransformation | optax.MultiSteps,
    data: PyTree = None,
    *,
    key: Array,
    num_samples: int,
    num_chains: int = 4,
    burn_in: int = 0,
    thin: int = 1,
    batch_size: int | None = None,
    progress: bool = False,
    sharding: NamedSharding | None = None,
) -> PyTree:
    """Draws from a posterior by running independent chains in one compiled loop.

    Each chain starts at `params` and takes `burn_in + num_samples * thin` steps. Only the draws are
    kept in memory, and a call whose draws cannot fit is refused with the bytes that they need. A
    chain whose loss or draws stop being finite is named in a `RuntimeWarning`.

    Args:
        loss: `loss(params, batch)`, or `loss(params)` without `data`: the mean negative
            log-likelihood, plus the negative log-prior over the sampler's `num_data`.
        params: A pytree of float arrays.
        sampler: Such as `sgld`, alone or within any optax transform.
        data: A pytree of arrays with the examples along axis 0.
        key: Decides all noise and batches. The sampler's own key is not used.
        num_samples: Draws per chain.
        num_chains: How many chains.
        burn_in: Steps to discard first.
        thin: Steps from one draw to the next.
        batch_size: Examples per step, drawn per chain with replacement. None uses all of `data`.
        progress: Whether to show a progress bar, which needs tqdm.
        sharding: Spreads the chains over devices, as `NamedSharding(mesh, P("chains"))` does. Each
            device holds all of `data`, and the draws are those that one device would make.

    Returns:
        A tree like `params` with leaves of shape `(num_chains, num_samples, ...)`, as ArviZ reads.

    Examples:
        >>> key = jax.random.key(0)
        >>> draws = optim.sample_chains(
        ...     lambda w: (w - 3) ** 2 / 2, 0.0, optim.sgld(0.02, key=key),
        ...     key=key, num_samples=1000, burn_in=500, thin=100,
        ... )
        >>> print(draws.shape, f"{draws.mean():.1f} {draws.std():.1f}")
        (4, 1000) 3.0 1.0
    """
    with error_context("sample_chains"):
        key = mappable_key(checked_key(key))
        num_samples = checked_count("num_samples", num_samples, 1)
        num_chains = checked_count("num_chains", num_chains, 1)
        thin, burn_in = checked_count("thin", thin, 1), checked_count("burn_in", burn_in)
        steps = below_limit("burn_in + num_samples * thin", burn_in + num_samples * thin)
        sampler = as_transform("sampler", sampler)
        loss = function("loss", loss)
        params = jax.tree.map(lambda w: floating("params", w), params)
        data = checked_data(data, batch_size)
        check_sharding(sharding, num_chains)
        check_memory(
            params, sharding, chains=num_chains, samples=num_samples, batch_size=batch_size or 0
        )
    kernel = _Kernel(loss, sampler, batch_size)
    mesh_axes = () if sharding is None else sharding.mesh.axis_names
    report_progress = progress_bar(steps, mesh_axes) if progress else None

    def run(params: PyTree, data: PyTree, keys: Array) -> tuple[PyTree, Array]:
        """The draws of one chain per key, and whether each chain stayed finite."""

        def step(index: Array, carry: tuple) -> tuple:
            chains, draws, is_finite = carry
            chains, loss_is_finite = jax.vmap(kernel.step, (0, None))(chains, data)
            # Every step overwrites the slot of the next draw, so the last write is that draw.
            slot = jnp.maximum(index - burn_in, 0) // thin
            draws = jax.tree.map(lambda kept, w: kept.at[:, slot].set(w), draws, chains.params)
            if report_progress is not None:
                report_progress(index + 1)
            return chains, draws, is_finite & loss_is_finite

        chains = jax.vmap(kernel.init, (None, 0))(params, keys)
        # Inside `shard_map`, a chain varies along every axis along which its key or its data does.
        chains, is_finite, _ = unify_varying((chains, jnp.ones(len(keys), bool), data))
        draws = jax.tree.map(lambda w: jnp.repeat(w[:, None], num_samples, 1), chains.params)
        _, draws, is_finite = lax.fori_loop(0, steps, step, (chains, draws, is_finite))
        for leaf in jax.tree.leaves(draws):
            is_finite &= jnp.isfinite(leaf).all(tuple(range(1, leaf.ndim)))
        return draws, is_finite

    inputs = params, data, jax.random.split(key, num_chains)
    draws, is_finite = jax.jit(run)(*inputs) if sharding is None else _shard(run, inputs, sharding)
    if isinstance(is_finite, Tracer):
        jax.debug.callback(_warn_of_divergence, is_finite)
    else:
        _warn_of_divergence(is_finite)
    return draws


def _draw_batch(key: Array, data: PyTree, batch_size: int) -> PyTree:
    """Draws examples with replacement."""
    num_examples = jax.tree.leaves(data)[0].shape[0]
    rows = jax.random.randint(key, (batch_size,), 0, num_examples)
    return jax.tree.map(lambda x: replicate_axes(x, 0)[rows], data)


@error_context("sample_chains")
def _scalar_loss(loss: Callable[..., Array], params: PyTree, data: PyTree) -> Array:
    value = loss(params) if data is None else loss(params, data)
    if jnp.ndim(value):
        raise ArgumentTypeError(f"`loss` gives shape {value.shape}; return its mean, a scalar")
    return value


def _shard(run: Callable, inputs: tuple, sharding: NamedSharding) -> tuple[PyTree, Array]:
    """Calls `run(params, data, keys)`, with the keys split over devices and the rest replicated."""
    replicated, spec = sharding.update(spec=jax.P()), sharding.spec
    sharded_run = jax.shard_map(
        run, mesh=sharding.mesh, in_specs=(jax.P(), jax.P(), spec), out_specs=spec, check_vma=False
    )
    inputs = jax.device_put(inputs, (replicated, replicated, sharding))
    return jax.jit(sharded_run, out_shardings=(sharding, replicated))(*inputs)


def _warn_of_divergence(is_finite: Array) -> None:
    for chain in np.flatnonzero(~jax.device_get(is_finite)):
        warnings.warn(
            f"sample_chains: chain {chain} diverged: its loss or draws are not finite. "
            "Lower the learning rate.",
            RuntimeWarning,
            stacklevel=4,  # Past `sample_chains` and its decorator.
        )
