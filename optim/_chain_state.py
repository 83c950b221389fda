"""Where a run of `sample_chains` stands."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.errors import ArgumentError
from fnops._core.op import as_array
from fnops._core.trees.paths import PyTree, describe_difference, paths


class ChainState(NamedTuple):
    """What `sample_chains` gives for `return_state`, and takes as `resume`.

    Attributes:
        count: Steps taken, as int32. All that follow have a leading axis of chains.
        params: The last position.
        sampler_state: The sampler's own state, with its noise streams.
        batch_key: The stream of batches, as uint32 data.

    Examples:
        >>> _, state = optim.sample_chains(
        ...     jnp.square, 1.0, optax.sgd(0.25), key=jax.random.key(0),
        ...     num_samples=3, num_chains=2, return_state=True,
        ... )
        >>> print(state.count, state.params)
        3 [0.125 0.125]
    """

    count: Array  # pyright: ignore[reportIncompatibleMethodOverride]
    params: PyTree
    sampler_state: PyTree
    batch_key: Array


def restored(resume: PyTree, like: ChainState) -> ChainState:
    """`resume`, in the structure of `like`. A checkpoint may have turned its tuples into dicts."""
    leaves, structure = jax.tree.flatten(resume)
    if structure != jax.tree.structure(like):
        # It has also turned each flax variable into a dict with the key "value".
        known = set(paths(like))
        names = [p if p in known else p.removesuffix("/value") for p in paths(resume)]
        by_path = dict(zip(names, leaves, strict=True))
        if sorted(names) != sorted(paths(like)):
            raise ArgumentError(
                f"`resume` {describe_difference(resume, like)}; pass the state that "
                "`return_state=True` gave, with that run's `params` and `sampler`"
            )
        leaves = [by_path[path] for path in paths(like)]
    leaves = [as_array("resume", x) for x in leaves]
    for path, x, expected in zip(paths(like), leaves, jax.tree.leaves(like), strict=True):
        if (x.shape, x.dtype) != (expected.shape, expected.dtype):
            raise ArgumentError(
                f"`resume` has {x.dtype} of shape {x.shape} at {path!r}, where this call has "
                f"{expected.dtype} of shape {expected.shape}; pass that run's `num_chains`, "
                "`params` and `sampler`"
            )
    return jax.tree.structure(like).unflatten(map(jnp.asarray, leaves))
