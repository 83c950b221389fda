"""Running several Markov chains of a sampler."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.core import Tracer
from jax.sharding import NamedSharding

from fnops._core.arguments import below_limit, checked_count, function
from fnops._core.dtypes import floating
from fnops._core.errors import ArgumentError, error_context
from fnops._core.keys import checked_key, mappable_key
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.trees.paths import PyTree
from optim._chain_checks import check_chain_axis, check_memory, check_sharding, checked_data
from optim._chain_loop import Chain, Kernel, Loop
from optim._chain_state import ChainState, restored
from optim._program_cache import call_compiled
from optim._progress import progress_bar
from optim._transform import as_transform, init_count

_MAX_COUNT = 2**31 - 1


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
    per_chain_params: bool = False,
    collect: Callable[[PyTree], PyTree] | None = None,
    return_state: bool = False,
    resume: ChainState | None = None,
) -> PyTree:
    """Draws from a posterior by running independent chains in one compiled loop.

    Each chain starts at `params` and takes `burn_in + num_samples * thin` steps. Only the draws are
    kept in memory, and a call whose draws cannot fit is refused with the bytes that they need. A
    chain whose loss or parameters stop being finite is named in a `RuntimeWarning`. A call that
    differs from a recent one only in the values of its array arguments does not compile again.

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
        per_chain_params: Whether `params` has a leading axis of `num_chains` starts.
        collect: Takes one chain's parameters at each draw, and gives what to keep in their place.
        return_state: Whether to return `(draws, state)`.
        resume: A state to go on from, as one longer run would. So `burn_in` counts from that run's
            first step, and neither `key` nor the values of `params` matter.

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
        collect = (lambda w: w) if collect is None else function("collect", collect)
        if per_chain_params:
            check_chain_axis(params, num_chains)
        one_draw = jax.eval_shape(
            collect, jax.tree.map(_of_one_chain, params) if per_chain_params else params
        )
        sizes = {"chains": num_chains, "samples": num_samples, "batch_size": batch_size or 0}
        check_memory(params, one_draw, sharding, **sizes)
        kernel, keys = Kernel(loss, sampler, batch_size), jax.random.split(key, num_chains)
        init = jax.vmap(kernel.init, (0 if per_chain_params else None, 0))
        if resume is not None:
            like = jax.eval_shape(lambda *x: _saved(init_count(), init(*x)), params, keys)
            resume = restored(resume, like)
            if sharding is None and batch_size and any(jax.typeof(resume.batch_key).sharding.spec):
                raise ArgumentError("`resume` is split over devices; pass that run's `sharding`")
            # A loop of unknown length has no reverse-mode gradient, so a finished one is left out.
            if not isinstance(resume.count, Tracer) and jax.device_get(resume.count) >= burn_in:
                steps, burn_in = steps - burn_in, 0
    mesh_axes = () if sharding is None else sharding.mesh.axis_names
    report_progress = progress_bar(steps, mesh_axes) if progress else None
    loop = Loop(kernel, collect, burn_in, num_samples, thin, report_progress)

    def run(shared: tuple, by_chain: tuple) -> tuple:
        data, common_params, done = shared
        if resume is None:
            chains = init(by_chain[1] if per_chain_params else common_params, by_chain[0])
        else:
            batch_key = jax.random.wrap_key_data(by_chain[2], impl=jax.random.key_impl(key))
            chains = Chain(by_chain[0], by_chain[1], batch_key)
        draws, chains, is_finite = loop.run(chains, data, done)
        return draws, _saved(None, chains) if return_state else None, is_finite

    if resume is not None:
        inputs = (data, None, resume.count), tuple(resume[1:])
    else:
        inputs = (
            ((data, None, None), (keys, params))
            if per_chain_params
            else ((data, params, None), (keys,))
        )
    draws, state, is_finite = _call(run, inputs, sharding)
    if isinstance(is_finite, Tracer):
        jax.debug.callback(_warn_of_divergence, is_finite)
    else:
        _warn_of_divergence(is_finite)
    if not return_state:
        return draws
    before = jnp.maximum(init_count() if resume is None else resume.count, burn_in)
    drawing = num_samples * thin
    return draws, state._replace(count=jnp.minimum(before, _MAX_COUNT - drawing) + drawing)


def _of_one_chain(w: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(w.shape[1:], w.dtype)


def _saved(count: Any, chains: Chain) -> ChainState:
    return ChainState(count, *chains[:2], jax.random.key_data(chains.batch_key))


def _call(run: Callable, inputs: tuple, sharding: NamedSharding | None) -> tuple:
    """Calls `run(shared, by_chain)`, with the second split over the devices."""
    if sharding is None:
        return call_compiled(run, *inputs)
    replicated, spec = sharding.update(spec=jax.P()), sharding.spec
    sharded_run = jax.shard_map(
        run, mesh=sharding.mesh, in_specs=(jax.P(), spec), out_specs=spec, check_vma=False
    )
    placed_run = jax.jit(sharded_run, out_shardings=(sharding, sharding, replicated))
    return call_compiled(placed_run, *jax.device_put(inputs, (replicated, sharding)))


def _warn_of_divergence(is_finite: Array) -> None:
    for chain in np.flatnonzero(~jax.device_get(is_finite)):
        warnings.warn(
            f"sample_chains: chain {chain} diverged: its loss or draws are not finite. "
            "Lower the learning rate.",
            RuntimeWarning,
            stacklevel=4,  # Past `sample_chains` and its decorator.
        )
