"""Checks on the arguments of `sample_chains`."""

import math
from typing import Any

import jax
from jax.core import Tracer
from jax.sharding import Mesh, NamedSharding

from fnops._core.arguments import checked_count
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.memory import check_fits, device_bytes
from fnops._core.op import as_array
from fnops._core.trees.paths import PyTree, paths


def check_memory(
    params: PyTree,
    draw: PyTree,
    sharding: NamedSharding | None,
    *,
    chains: int,
    samples: int,
    batch_size: int,
) -> None:
    """Refuses draws or batch indices that would not fit even in an otherwise empty memory."""
    leaves = jax.tree.leaves(params)
    if sharding is not None:
        devices = sharding.mesh.devices.flat if isinstance(sharding.mesh, Mesh) else jax.devices()
    elif any(isinstance(w, Tracer) for w in leaves):
        devices = jax.devices()
    else:
        devices = [device for w in leaves for device in w.sharding.device_set]
    available = device_bytes(set(devices))
    kept = jax.tree.leaves(draw)
    bytes_per_draw = sum(x.size * x.dtype.itemsize for x in kept if isinstance(x.size, int))
    what = f"`num_samples` {samples} draws of `num_chains` {chains} chains"
    check_fits(what, chains * samples * bytes_per_draw, available, "keep fewer, and raise `thin`")
    what = f"`batch_size` {batch_size} indices for `num_chains` {chains} chains"
    check_fits(what, 4 * chains * int(batch_size), available, "pass a smaller batch")


def check_chain_axis(params: PyTree, num_chains: int) -> None:
    for path, w in zip(paths(params), jax.tree.leaves(params), strict=True):
        if w.shape[:1] != (num_chains,):
            raise ArgumentError(
                f"`params` has shape {w.shape} at {path!r}, and `num_chains` is {num_chains}; with "
                "`per_chain_params`, give each leaf a leading axis of `num_chains`"
            )


def check_sharding(sharding: Any, num_chains: int) -> None:
    if sharding is None:
        return
    if not isinstance(sharding, NamedSharding) or len(sharding.spec) > 1:
        raise ArgumentTypeError(f"`sharding` is {sharding!r}; pass `NamedSharding(mesh, P(axes))`")
    shards = math.prod(sharding.mesh.shape[name] for name in jax.tree.leaves(tuple(sharding.spec)))
    if num_chains % shards:
        raise ArgumentError(f"`num_chains` is {num_chains}; pass a multiple of the {shards} shards")


def checked_data(data: PyTree, batch_size: int | None) -> PyTree:
    """The data as arrays. If batches are drawn from it, its leaves must have one length."""
    data = jax.tree.map(lambda x: as_array("data", x), data)
    if batch_size is None:
        return data
    checked_count("batch_size", batch_size, 1)
    shapes = [leaf.shape for leaf in jax.tree.leaves(data)]
    if not shapes:
        raise ArgumentError("`batch_size` needs `data` to draw from; pass both or neither")
    if len({shape[:1] for shape in shapes}) > 1 or shapes[0][:1] in ((), (0,)):
        raise ArgumentError(
            f"`data` has shapes {dict(zip(paths(data), shapes, strict=True))}; "
            "pass arrays with the same number of examples, at least 1, along axis 0"
        )
    return data
