"""Per-example `rbg` keys.

`vmap` draws for a whole batch of such keys from the first one. An example's draws would then depend
on the chunks and the shards, so each key is replaced by a stand-in that has no such rule.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.random import define_prng_impl

from fnops._core.keys import UNMAPPABLE, mappable_key
from fnops._core.trees.paths import PyTree


def with_mappable_keys(fn: Callable[[PyTree], PyTree]) -> Callable[[PyTree], PyTree]:
    """Wraps `fn`, so that its draws from the keys in its argument depend on no other example.

    `fn` gets a stand-in with the same key data for each `rbg` key. Stand-ins that it returns become
    `rbg` keys again, so that a state which holds one keeps its type.
    """

    def call(example: PyTree) -> PyTree:
        names = {_key_impl(leaf) for leaf in jax.tree.leaves(example)}.intersection(UNMAPPABLE)
        if not names:
            return fn(example)
        result = fn(_replace_impls(example, {name: _stand_in_impl(name) for name in names}))
        return _replace_impls(result, {f"fnops_{name}": name for name in names})

    return call


def _key_impl(leaf: Any) -> str | None:
    """The name of a key's generator, or None for any other leaf."""
    is_key = isinstance(leaf, Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return str(jax.random.key_impl(leaf)) if is_key else None


def _replace_impls(tree: PyTree, replacements: dict) -> PyTree:
    def replace(leaf: Any) -> Any:
        impl = replacements.get(_key_impl(leaf))
        return jax.random.wrap_key_data(jax.random.key_data(leaf), impl=impl) if impl else leaf

    return jax.tree.map(replace, tree)


@functools.cache
def _stand_in_impl(name: str) -> Any:
    """A generator that draws by threefry. It derives keys as `rbg` does, which suits `vmap`."""
    rbg, key_data = functools.partial(jax.random.wrap_key_data, impl="rbg"), jax.random.key_data
    return define_prng_impl(
        key_shape=(4,),
        seed=lambda seed: key_data(jax.random.key(seed, impl="rbg")),
        split=lambda key, shape: key_data(jax.random.split(rbg(key), shape)),
        fold_in=lambda key, data: key_data(jax.random.fold_in(rbg(key), data)),
        random_bits=lambda key, n, shape: jax.random.bits(
            mappable_key(rbg(key)), shape, f"uint{n}"
        ),
        name=f"fnops_{name}",
        tag=f"fnops_{name}",
    )
