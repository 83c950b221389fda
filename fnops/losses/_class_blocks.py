"""How a head's classes are cut: into a run for each device, and into blocks."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.shapes import is_larger
from fnops._sharding.explicit import explicit_axes, reshard_rows_like
from fnops._sharding.reshapes import num_shards_along, split_by_shard
from fnops.losses._head import Head, RowSums
from fnops.losses._logit_blocks import row_sums

_WIDEST, _ALIGNMENT = 8192, 128  # Unaligned products are slow.


class Limits(NamedTuple):
    """On a default block."""

    logits: int  # How many it holds, as far as the limits on its classes allow.
    narrowest: int  # With fewer classes its products are slow.

    def block_size(self, head: Head) -> int:
        tokens, count = math.prod(head.hidden.shape[:-1]), head.kernel.shape[1]
        most = min(self.logits // tokens if is_larger(tokens, 0) else 0, count // 16, _WIDEST)
        multiples = max(most, self.narrowest) // _ALIGNMENT
        sizes = [_ALIGNMENT * k for k in range(multiples, multiples * 3 // 4, -1)]
        return min(count, min(sizes, key=lambda size: -count % size))  # The least overlap.


# A CPU's block fits in its cache. A GPU's keeps the tensor cores busy between launches.
CPU, GPU = Limits(5 * 2**20, 256), Limits(2**27, 1024)


def sums_by_run(head: Head, ids: Array, size: int) -> RowSums:
    """`row_sums` of each run of classes that a device may hold, along the last axis."""
    count = head.kernel.shape[1]
    runs = num_shards_along(head.kernel, 1, size)
    if runs == 1 and not explicit_axes(head.kernel):
        return row_sums(head, ids, size)

    def one(run: tuple, first: Array) -> RowSums:
        return row_sums(Head(*run), ids - first, max(size // runs, 1))

    kernel, bias = jax.tree.map(lambda w: split_by_shard(w, w.ndim - 1, runs), head[1:])
    firsts = reshard_rows_like(jnp.arange(0, count, count // runs, dtype=jnp.int32), head.kernel.T)
    hidden, axis = head.hidden, None
    if explicit_axes(kernel):
        # With a copy for each run, its gradient is all-reduced once rather than for every block.
        sharding = jax.typeof(kernel).sharding
        sharding = sharding.update(spec=jax.P(sharding.spec[1], *jax.typeof(hidden).sharding.spec))
        hidden, axis = jnp.broadcast_to(hidden, (runs, *hidden.shape), out_sharding=sharding), 0
    sums = jax.vmap(one, ((axis, 1, 0), 0), -1)((hidden, kernel, bias), firsts)
    return jax.tree.map(lambda x: x[..., 0, :], sums)
