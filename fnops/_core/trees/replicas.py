"""Detecting leaves that may be replicated, under `shard_map(..., check_vma=False)`.

There, types do not say whether a leaf is replicated. A leaf whose shards differ must be split. A
leaf whose shards are equal could be either, so a result that depends on the answer becomes NaN.
"""

from collections.abc import Hashable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.values import nan_unless


def may_be_replicated(
    arrays: Sequence[Array], axes: Sequence[Hashable], *, unless_zero: bool = True
) -> Array:
    """For each array, whether its shards are equal along one of `axes`. All shards get one answer.

    An empty array gives False. With `unless_zero` so does an array of zeros, which adds nothing to
    a norm however often it is counted.
    """
    rows = [(_checksum(x), jnp.any(x != 0) if unless_zero else x.size > 0) for x in arrays]
    checksums, contributes = (jnp.stack(column) for column in zip(*rows, strict=True))
    differs = [lax.pmax(checksums, name) != checksums for name in axes]
    # One collective tells whether each flag holds on any shard.
    on_any_shard = lax.pmax(jnp.stack([contributes, *differs]).astype(jnp.int32), tuple(axes)) > 0
    return on_any_shard[0] & ~on_any_shard[1:].all(0)


def nan_if_ambiguous(op_name: str, ambiguous: Array, x: Array) -> Array:
    """`x`, or NaN and a message under checkify if it depends on whether a leaf is replicated."""
    message = (
        f"{op_name}: a leaf is equal on all shards, and with `check_vma=False` nothing says "
        "whether it is replicated; pass the leaves' `PartitionSpec`s as `axis_name`"
    )
    return nan_unless(~ambiguous, x, message)


def _checksum(x: Array) -> Array:
    """A 32-bit hash of the entries and their positions."""
    x = lax.stop_gradient(x)
    x = jnp.stack([x.real, x.imag]) if jnp.iscomplexobj(x) else x
    x = x.astype(jnp.float32) if x.dtype.itemsize < 4 else x
    bits = lax.bitcast_convert_type(x, jnp.uint32)
    for axis in range(bits.ndim):
        bits = _mix_bits(bits + lax.broadcasted_iota(jnp.uint32, bits.shape, axis))
    return jnp.sum(_mix_bits(bits), dtype=jnp.uint32)


def _mix_bits(bits: Array) -> Array:
    return (bits ^ (bits >> np.uint32(16))) * np.uint32(0x9E3779B1)
