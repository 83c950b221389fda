"""One jitted function per loss, so that wrapping the same loss again does not compile again."""

import functools
import weakref
from collections.abc import Callable, Hashable

import jax

_CACHE: dict[int, dict[tuple, Callable]] = {}  # By the loss's id, then by function and options.


def cached_jit(function: Callable, loss: Callable, **options: Hashable) -> Callable:
    """`jit(partial(function, loss, **options))`, which is cached for as long as `loss` lives."""
    try:
        weak_loss = weakref.ref(loss)
    except TypeError:
        return jax.jit(functools.partial(function, loss, **options))
    if id(loss) not in _CACHE:
        _CACHE[id(loss)] = {}
        weakref.finalize(loss, _CACHE.pop, id(loss), None)

    def call(*args: object, **kwargs: object) -> object:
        return function(weak_loss(), *args, **kwargs, **options)

    call.__name__ = function.__name__.lstrip("_")
    jitted = _CACHE[id(loss)].setdefault((function, *options.items()), jax.jit(call))
    # The cache holds `loss` only weakly, so the caller's function must keep it alive.
    return lambda *args, _keep_alive=loss, **kwargs: jitted(*args, **kwargs)
