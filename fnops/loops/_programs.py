"""One jitted program per user's function, so that wrapping it again does not compile again."""

import functools
import weakref
from collections.abc import Callable, Hashable

import jax

_PROGRAMS: dict[int, dict[tuple, Callable]] = {}


def program(run: Callable, loss: Callable, *options: Hashable) -> Callable:
    """`run(loss, *options, ...)` under `jit`. It is kept for as long as `loss` is."""
    try:
        reference = weakref.ref(loss)
    except TypeError:
        return jax.jit(functools.partial(run, loss, *options))
    if id(loss) not in _PROGRAMS:
        _PROGRAMS[id(loss)] = {}
        weakref.finalize(loss, _PROGRAMS.pop, id(loss), None)

    def call(*arguments: object) -> object:
        return run(reference(), *options, *arguments)

    call.__name__ = run.__name__.lstrip("_")
    jitted = _PROGRAMS[id(loss)].setdefault((run, *options), jax.jit(call))
    return lambda *arguments, _alive=loss: jitted(*arguments)
