"""Examples' own `rbg` keys, whose draws under `vmap` would depend on the chunks and the shards."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.random import define_prng_impl

from fnops._core.keys import UNMAPPABLE, mappable_key
from fnops._core.trees.paths import PyTree


def drawing_alone(fn: Callable[[PyTree], PyTree]) -> Callable[[PyTree], PyTree]:
    """`fn`, whose draws from the keys in its argument depend on no other example.

    It gets a stand-in with the same words for each `rbg` key. Those that it returns are `rbg` keys
    again, so that a state which holds one keeps its type.
    """

    def call(example: PyTree) -> PyTree:
        names = {_generator(leaf) for leaf in jax.tree.leaves(example)}.intersection(UNMAPPABLE)
        if not names:
            return fn(example)
        there = {name: _stand_in(name) for name in names}
        return _retyped(fn(_retyped(example, there)), {f"fnops_{name}": name for name in names})

    return call


def _generator(leaf: Any) -> str | None:
    is_key = isinstance(leaf, Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return str(jax.random.key_impl(leaf)) if is_key else None


def _retyped(tree: PyTree, generators: dict) -> PyTree:
    def retype(leaf: Any) -> Any:
        new = generators.get(_generator(leaf))
        return jax.random.wrap_key_data(jax.random.key_data(leaf), impl=new) if new else leaf

    return jax.tree.map(retype, tree)


@functools.cache
def _stand_in(name: str) -> Any:
    """It derives keys as `rbg` does, which `vmap` leaves as it is, and draws by threefry."""
    rbg, words = functools.partial(jax.random.wrap_key_data, impl="rbg"), jax.random.key_data
    return define_prng_impl(
        key_shape=(4,),
        seed=lambda seed: words(jax.random.key(seed, impl="rbg")),
        split=lambda key, shape: words(jax.random.split(rbg(key), shape)),
        fold_in=lambda key, data: words(jax.random.fold_in(rbg(key), data)),
        random_bits=lambda key, n, shape: jax.random.bits(
            mappable_key(rbg(key)), shape, f"uint{n}"
        ),
        name=f"fnops_{name}",
        tag=f"fnops_{name}",
    )
