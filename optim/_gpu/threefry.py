"""JAX's normal draws from a `threefry4x32` key, in a form that needs no kernel of its own.

In JAX's form, three words of the counter are constant zeros. Part of the first rounds then works on
scalars, which XLA computes in a separate kernel for every key. Here those words are an array of
zeros that XLA cannot fold. The generator is Threefry-4x32-20 of Salmon et al. (SC 2011).
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

MAX_SIZE = 2**32 - 1  # Each entry's index must fit in one word of the counter.

_ALL_ONES = np.uint32(2**32 - 1)
_PARITY = np.uint32(0x1BD11BDA)
_ROTATIONS = (10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20)


def normal(key_data: Array, shape: tuple[int, ...]) -> Array:
    """Standard normal draws in float32, from the four words of a key."""
    index = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    zero = (index == _ALL_ONES).astype(jnp.uint32)  # No index is that large.
    key = [word + zero for word in key_data]
    # The reference takes each word modulo 2**32 - 1, so a word of all ones counts as 0.
    key = [jnp.where(word == _ALL_ONES, zero, word) for word in key]
    a, b, c, d = _threefry(key, [zero, index, zero, zero])
    # As in JAX, 23 random bits fill the mantissa of a float in [1, 2).
    uniform = lax.bitcast_convert_type((a ^ b ^ c ^ d) >> 9 | 0x3F800000, jnp.float32) - 1
    low = np.nextafter(np.float32(-1), np.float32(0))
    return np.float32(math.sqrt(2)) * lax.erf_inv(jnp.maximum(uniform * (1 - low) + low, low))


def _threefry(key: list[Array], counter: list[Array]) -> list[Array]:
    key_schedule = [*key, key[0] ^ key[1] ^ key[2] ^ key[3] ^ _PARITY]

    def add_subkey(words: list[Array], s: int) -> list[Array]:
        *first, last = (word + key_schedule[(s + i) % 5] for i, word in enumerate(words))
        return [*first, last + s]

    def mix(a: Array, b: Array, rotation: int) -> tuple[Array, Array]:
        return a + b, (a + b) ^ (b << rotation | b >> (32 - rotation))

    words = add_subkey(counter, 0)
    for r in range(20):
        (a, b), (c, d) = map(mix, words[::2], words[1::2], _ROTATIONS[r % 8])
        words = [a, d, c, b]
        if r % 4 == 3:
            words = add_subkey(words, r // 4 + 1)
    return words
