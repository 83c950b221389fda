"""JAX's normal draws from a `threefry4x32` key, in a form that needs no kernel of its own.

In JAX's form, three words of the counter are constant zeros. The first rounds then partly work on
scalars, which XLA computes in a separate kernel for every key. Here a zero that XLA cannot see
through makes every word an array. The generator is Threefry-4x32-20 of Salmon et al. (SC 2011).
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

MOST = 2**32 - 1  # Entries whose index fits in one word of the counter.

_PARITY = np.uint32(0x1BD11BDA)
_TURNS = (10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20)


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """In float32, from the four words of `key`, of which one with all bits set counts as 0."""
    index = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    zero = (index == np.uint32(MOST)).astype(jnp.uint32)
    words = [word + zero for word in key]
    words = [jnp.where(word == np.uint32(MOST), zero, word) for word in words]
    a, b, c, d = _threefry(words, [zero, index, zero, zero])
    fraction = lax.bitcast_convert_type((a ^ b ^ c ^ d) >> 9 | 0x3F800000, jnp.float32) - 1
    least = np.nextafter(np.float32(-1), np.float32(0))
    return np.float32(math.sqrt(2)) * lax.erf_inv(
        jnp.maximum(fraction * (1 - least) + least, least)
    )


def _threefry(key: list[Array], counter: list[Array]) -> list[Array]:
    schedule = [*key, key[0] ^ key[1] ^ key[2] ^ key[3] ^ _PARITY]

    def with_subkey(words: list[Array], s: int) -> list[Array]:
        *first, last = (word + schedule[(s + i) % 5] for i, word in enumerate(words))
        return [*first, last + s]

    def mix(a: Array, b: Array, turn: int) -> tuple[Array, Array]:
        return a + b, (a + b) ^ (b << turn | b >> (32 - turn))

    words = with_subkey(counter, 0)
    for r in range(20):
        (a, b), (c, d) = map(mix, words[::2], words[1::2], _TURNS[r % 8])
        words = [a, d, c, b]
        if r % 4 == 3:
            words = with_subkey(words, r // 4 + 1)
    return words
