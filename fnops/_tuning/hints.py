"""Hints to JAX and XLA. They change speed and memory, never a result."""

import zlib
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._compat.cpu_barrier import fusion_barrier
from fnops._compat.cpu_fusion import cheap_identity
from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._tuning.choice import tuned


def on_cpu(hint: Callable[[Array], Array], x: Array) -> Array:
    """Returns `hint(x)` in the CPU's implementation, and `x` in the others."""
    return tuned(lambda x: x, cpu=hint)(x)


def prevent_cse(x: Array, use: str) -> Array:
    """Copies a small array, such that XLA on the CPU cannot merge the copies for different `use`s.

    The CPU fuses an expression into a sum only if nothing else reads it. Otherwise it writes the
    expression, or even a broadcast, to memory at full size, which costs more than the sum. Giving
    each sum its own copy of the small operands keeps their expressions apart.
    """

    def unique_copy(x: Array) -> Array:
        # The tag is added only to NaN, so no value changes. An `optimization_barrier` would not
        # work, because XLA merges those too.
        tag = zlib.crc32(use.encode()) % 2**20 + 1
        return x + jnp.where(jnp.isnan(x), tag, 0).astype(x.dtype)

    return on_cpu(unique_copy, x)


def separate_copies(x: Array, count: int) -> list[Array]:
    """Like `prevent_cse` for each of `count` uses, but all the copies share one compiled kernel."""
    if count == 1:
        return [x]
    stacked = lax.optimization_barrier(lax.broadcast(x, (count,)))
    return [lax.squeeze(copy, (0,)) for copy in split_for_fusion(stacked, [1] * count)]


@custom_jvp
def materialize(x: Array) -> Array:
    """Makes the CPU compute `x` once and write it to memory. Integers must be below 127.

    XLA would otherwise recompute `x` inside each loop that reads it, once for every read.
    """
    return on_cpu(fusion_barrier, x)


materialize.defjvp(lambda primals, tangents: (materialize(*primals), *tangents))


def keep_fused(x: Array) -> Array:
    """Keeps the CPU from writing `x` to memory.

    Use it on the result of a division or an exponential that one loop reads several times.
    """
    return on_cpu(cheap_identity, x)


def split_for_fusion(x: Array, sizes: Sequence[int]) -> list[Array]:
    """`lax.split` along axis 0, with the offsets hidden from XLA behind a barrier.

    A GPU then runs the parts' readers as one kernel, which it does not if it can see that they read
    different slices. A CPU compiles one kernel for all the parts of a size, and not one for each.
    """
    starts = list(np.cumsum([0, *sizes[:-1]], dtype=np.uint32))

    def parts_at(x: Array, offsets: Sequence[Array]) -> list[Array]:
        return [lax.dynamic_slice_in_dim(x, i, n) for i, n in zip(offsets, sizes, strict=True)]

    def from_hidden_zero(x: Array) -> list[Array]:
        zero = lax.optimization_barrier(np.uint32(0))
        return parts_at(x, [lax.add(zero, start) for start in starts])

    def each_hidden(x: Array) -> list[Array]:
        return parts_at(x, lax.optimization_barrier(starts))

    def plain(x: Array) -> list[Array]:
        return list(lax.split(x, sizes))

    return tuned(plain, cpu=each_hidden, gpu=from_hidden_zero, tpu=plain)(x)
