"""Leaves that may be replicated, where `shard_map(..., check_vma=False)` hides whether they are.

Shards that differ prove a leaf split. Equal ones prove nothing, so a result that depends on the
answer is refused.
"""

from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.values import nan_unless
from fnops._sharding.collectives import AxisName, axis_tuple
from fnops._sharding.varying import tracks_varying


def unchecked_axes(names: AxisName) -> tuple[Hashable, ...]:
    """Those of `names` that are mesh axes of several shards, about which types say nothing."""
    mesh = jax.sharding.get_abstract_mesh()
    return tuple(
        n
        for n in axis_tuple(names)
        if n in mesh.manual_axes and mesh.shape[n] > 1 and not tracks_varying(n)
    )


def may_be_replicated(
    arrays: Sequence[Array], axes: tuple[Hashable, ...], *, unless_zero: bool = True
) -> Array:
    """For each array, whether its shards are equal along one of `axes`. All shards agree on it."""
    rows = [(_fingerprint(x), jnp.any(x != 0) if unless_zero else x.size > 0) for x in arrays]
    prints, matters = (jnp.stack(column) for column in zip(*rows, strict=True))
    differs = [lax.pmax(prints, name) != prints for name in axes]
    found = lax.pmax(jnp.stack([matters, *differs]).astype(jnp.int32), axes) > 0
    return found[0] & ~found[1:].all(0)


def nan_if_ambiguous(name: str, doubt: Array, x: Array) -> Array:
    message = (
        f"{name}: a leaf is equal on all shards, and with `check_vma=False` nothing says whether "
        "it is replicated; pass the leaves' `PartitionSpec`s as `axis_name`"
    )
    return nan_unless(~doubt, x, message)


def _fingerprint(x: Array) -> Array:
    """32 bits that depend on each entry and on its position."""
    x = lax.stop_gradient(x)
    x = jnp.stack([x.real, x.imag]) if jnp.iscomplexobj(x) else x
    x = x.astype(jnp.float32) if x.dtype.itemsize < 4 else x
    bits = lax.bitcast_convert_type(x, jnp.uint32)
    for axis in range(bits.ndim):
        bits = _mixed(bits + lax.broadcasted_iota(jnp.uint32, bits.shape, axis))
    return jnp.sum(_mixed(bits), dtype=jnp.uint32)


def _mixed(bits: Array) -> Array:
    return (bits ^ (bits >> np.uint32(16))) * np.uint32(0x9E3779B1)
