"""Numbers on their way to the device, under `jax.transfer_guard`."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.core import Tracer

P = ParamSpec("P")
R = TypeVar("R")

_IMPLICIT_ONLY = ("log", "disallow")  # The levels that let `jax.device_put` through.
_FEW = 4  # Entries of a count, a key or a noise stream, which go along as numbers do.


def allows_scalar_transfers(
    function: Callable[P, R], *, is_constructor: bool = False
) -> Callable[P, R]:
    """Makes the Python numbers that `function` uses, defaults included, explicit transfers.

    `jax.device_put` would do that too, but cannot know the devices that `jit` will choose. So the
    guard is lifted for the call, unless an argument is an array that has to move.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        config: Any = jax.config
        if (
            config.jax_transfer_guard_host_to_device not in _IMPLICIT_ONLY
            and config.jax_transfer_guard_device_to_device not in _IMPLICIT_ONLY
        ) or not _in_place(jax.tree.leaves((args[is_constructor:], kwargs))):
            return function(*args, **kwargs)
        with (
            jax.transfer_guard_host_to_device(_lifted(config.jax_transfer_guard_host_to_device)),
            jax.transfer_guard_device_to_device(
                _lifted(config.jax_transfer_guard_device_to_device)
            ),
        ):
            return function(*args, **kwargs)

    return call


def _lifted(level: str | None) -> str | None:
    return "allow" if level in _IMPLICIT_ONLY else level


def _in_place(leaves: list[Any]) -> bool:
    """Whether no array is on the host, and all but the smallest are on the same devices."""
    if any(isinstance(x, np.ndarray) for x in leaves):
        return False
    arrays = (x for x in leaves if isinstance(x, jax.Array) and not isinstance(x, Tracer))
    return len({frozenset(x.devices()) for x in arrays if x.size > _FEW}) < 2
