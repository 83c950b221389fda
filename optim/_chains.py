"""Running several Markov chains of a sampler."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.core import Tracer
from jax.sharding import Mesh, NamedSharding

from fnops._core.arguments import below_limit, checked_count, function
from fnops._core.dtypes import floating
from fnops._core.errors import ArgumentError, ArgumentTypeError, error_context
from fnops._core.keys import checked_key, mappable_key
from fnops._core.memory import check_fits, device_bytes
from fnops._core.op import as_array
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.trees.paths import PyTree, paths
from fnops._sharding.explicit import replicate_axes
from fnops._sharding.varying import unify_varying
from optim._progress import progress_bar
from optim._reseed import reseed
from optim._rules import as_transform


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
        ...     key=key, num_samples=5000, burn_in=500, thin=100,
        ... )
        >>> print(draws.shape, f"{draws.mean():.1f} {draws.std():.1f}")
        (4, 5000) 3.0 1.0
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
        data, size = _checked_data(data, batch_size)
        _check_sharding(sharding, num_chains)
        _check_memory(params, sharding, num_chains, num_samples, batch_size or 0)
    report = (
        progress_bar(steps, () if sharding is None else sharding.mesh.axis_names)
        if progress
        else None
    )

    def start(params: PyTree, key: Array) -> tuple:
        noise_key, batch_key = jax.random.split(key)
        return params, reseed(sampler.init(params), noise_key), batch_key

    @error_context("sample_chains")
    def scalar_loss(params: PyTree, data: PyTree) -> Array:
        value = loss(params) if data is None else loss(params, data)
        if jnp.ndim(value):
            raise ArgumentTypeError(f"`loss` gives shape {value.shape}; return its mean, a scalar")
        return value

    def move(chain: tuple, data: PyTree) -> tuple[tuple, Array]:
        params, state, key = chain
        if batch_size is not None:
            key, batch_key = jax.random.split(key)
            rows = jax.random.randint(batch_key, (batch_size,), 0, size)
            data = jax.tree.map(lambda x: replicate_axes(x, 0)[rows], data)
        value, gradients = jax.value_and_grad(scalar_loss)(params, data)
        updates, state = sampler.update(gradients, state, params)
        return (optax.apply_updates(params, updates), state, key), jnp.isfinite(value)

    def run(params: PyTree, data: PyTree, keys: Array) -> tuple[PyTree, Array]:
        def step(index: Array, carry: tuple) -> tuple:
            chains, draws, healthy = carry
            chains, finite = jax.vmap(move, (0, None))(chains, data)
            # Every step writes to the slot of the next draw, so the last to write is that draw.
            slot = jnp.maximum(index - burn_in, 0) // thin
            draws = jax.tree.map(lambda all, w: all.at[:, slot].set(w), draws, chains[0])
            if report is not None:
                report(index + 1)
            return chains, draws, healthy & finite

        chains = jax.vmap(start, (None, 0))(params, keys)
        # Inside `shard_map`, a chain differs along every axis that its key or data does.
        chains, healthy, _ = unify_varying((chains, jnp.ones(len(keys), bool), data))
        draws = jax.tree.map(lambda w: jnp.repeat(w[:, None], num_samples, 1), chains[0])
        _, draws, healthy = lax.fori_loop(0, steps, step, (chains, draws, healthy))
        for leaf in jax.tree.leaves(draws):
            healthy &= jnp.isfinite(leaf).all(tuple(range(1, leaf.ndim)))
        return draws, healthy

    keys = jax.random.split(key, num_chains)
    if sharding is None:
        draws, healthy = jax.jit(run)(params, data, keys)
    else:
        mesh, spec, whole = sharding.mesh, sharding.spec, sharding.update(spec=jax.P())
        specs = jax.P(), jax.P(), spec
        spread = jax.shard_map(run, mesh=mesh, in_specs=specs, out_specs=spec, check_vma=False)
        inputs = jax.device_put((params, data, keys), (whole, whole, sharding))
        draws, healthy = jax.jit(spread, out_shardings=(sharding, whole))(*inputs)
    if isinstance(healthy, Tracer):
        jax.debug.callback(_warn_of_divergence, healthy)
    else:
        _warn_of_divergence(healthy)
    return draws


def _check_memory(
    params: PyTree, sharding: NamedSharding | None, chains: int, samples: int, batch_size: int
) -> None:
    """Refuses what cannot fit even with nothing else in memory."""
    leaves = jax.tree.leaves(params)
    if sharding is not None:
        devices = sharding.mesh.devices.flat if isinstance(sharding.mesh, Mesh) else jax.devices()
    elif any(isinstance(w, Tracer) for w in leaves):
        devices = jax.devices()
    else:
        devices = [device for w in leaves for device in w.sharding.device_set]
    available = device_bytes(set(devices))
    draw = sum(w.size * w.dtype.itemsize for w in leaves if isinstance(w.size, int))
    what = f"`num_samples` {samples} draws of `num_chains` {chains} chains"
    check_fits(what, chains * samples * draw, available, "keep fewer, and raise `thin`")
    what = f"`batch_size` {batch_size} indices for `num_chains` {chains} chains"
    check_fits(what, 4 * chains * int(batch_size), available, "pass a smaller batch")


def _check_sharding(sharding: Any, num_chains: int) -> None:
    if sharding is None:
        return
    if not isinstance(sharding, NamedSharding) or len(sharding.spec) > 1:
        raise ArgumentTypeError(f"`sharding` is {sharding!r}; pass `NamedSharding(mesh, P(axes))`")
    shards = math.prod(sharding.mesh.shape[name] for name in jax.tree.leaves(tuple(sharding.spec)))
    if num_chains % shards:
        raise ArgumentError(f"`num_chains` is {num_chains}; pass a multiple of the {shards} shards")


def _checked_data(data: PyTree, batch_size: int | None) -> tuple[PyTree, int]:
    """The data as arrays, and the number of examples if it is to be batched."""
    data = jax.tree.map(lambda x: as_array("data", x), data)
    if batch_size is None:
        return data, 0
    checked_count("batch_size", batch_size, 1)
    shapes = [leaf.shape for leaf in jax.tree.leaves(data)]
    if not shapes:
        raise ArgumentError("`batch_size` needs `data` to draw from; pass both or neither")
    if len({shape[:1] for shape in shapes}) > 1 or shapes[0][:1] in ((), (0,)):
        raise ArgumentError(
            f"`data` has shapes {dict(zip(paths(data), shapes, strict=True))}; "
            "pass arrays with the same number of examples, at least 1, along axis 0"
        )
    return data, shapes[0][0]


def _warn_of_divergence(healthy: Array) -> None:
    for chain in np.flatnonzero(~jax.device_get(healthy)):
        warnings.warn(
            f"sample_chains: chain {chain} diverged: its loss or draws are not finite. "
            "Lower the learning rate.",
            RuntimeWarning,
            stacklevel=3,
        )
