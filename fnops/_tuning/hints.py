"""Hints to JAX and XLA. They change speed and memory, never a result."""

import zlib
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._tuning.choice import tuned

F = TypeVar("F", bound=Callable)


def on_cpu(hint: Callable[[Array], Array], x: Array) -> Array:
    """`hint(x)` in the CPU's implementation, and `x` in the others."""
    return tuned(lambda x: x, cpu=hint)(x)


def prevent_cse(x: Array, use: str) -> Array:
    """A copy of a small array that XLA on the CPU cannot merge with that of another `use`.

    The CPU fuses an expression into a sum only if nothing else reads it. Otherwise it writes the
    expression, or even a broadcast, to memory at full size, which costs more than the sum. Giving
    each sum its own copy of the small operands keeps their expressions apart.
    """

    def disguise(x: Array) -> Array:
        # Adds only to NaN. An `optimization_barrier` would not do: XLA merges those too.
        return x + jnp.where(jnp.isnan(x), zlib.crc32(use.encode()) % 2**20 + 1, 0).astype(x.dtype)

    return on_cpu(disguise, x)


@custom_jvp
def materialize(x: Array) -> Array:
    """`x`, which the CPU computes once and writes to memory. Integers must be below 127.

    XLA would otherwise recompute `x` inside each loop that reads it, once per read.
    """
    return on_cpu(_divided_by_one, x)


def _divided_by_one(x: Array) -> Array:
    """Some versions of the CPU's compiler drop a barrier before they fuse. None repeats this."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        return x / jnp.where(jnp.isnan(x), x, 1)
    return lax.rem(x, np.array(127, x.dtype))


materialize.defjvp(lambda primals, tangents: (materialize(*primals), *tangents))


def keep_fused(x: Array) -> Array:
    """`x`, the result of a division or an exponential that one loop reads several times.

    On the CPU, jax 0.10.2 writes such a result to memory unless its only reader is a cheap
    operation. Rounding it to the precision that it has is one, and XLA does not remove that.
    """
    info = jnp.finfo(x.dtype)
    return on_cpu(lambda x: lax.reduce_precision(x, info.nexp, info.nmant), x)


def split_for_fusion(x: Array, sizes: Sequence[int]) -> list[Array]:
    """`lax.split` along axis 0, such that a GPU can run the parts' readers as one kernel.

    XLA merges kernels that read one array, unless it can see that they read different slices.
    """

    def at_hidden_offsets(x: Array) -> list[Array]:
        zero = lax.optimization_barrier(np.uint32(0))
        starts = np.cumsum([0, *sizes[:-1]], dtype=np.uint32)
        return [
            lax.dynamic_slice_in_dim(x, zero + i, n) for i, n in zip(starts, sizes, strict=True)
        ]

    def plain(x: Array) -> list[Array]:
        return list(lax.split(x, sizes))

    return tuned(plain, gpu=at_hidden_offsets, tpu=plain)(x)
