"""Letting Python numbers reach the device under `jax.transfer_guard`."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.core import Tracer

P = ParamSpec("P")
R = TypeVar("R")

_IMPLICIT_ONLY = ("log", "disallow")  # These levels of the guard still allow `jax.device_put`.
_MAX_SCALAR_SIZE = 4  # A count, a key or a noise stream is this small, and moves as a number does.


def allows_scalar_transfers(
    function: Callable[P, R], *, is_constructor: bool = False
) -> Callable[P, R]:
    """Treats the Python numbers that `function` uses, defaults included, as explicit transfers.

    `jax.device_put` would do that too, but cannot know the devices that `jit` will choose. So the
    guard is lifted for the call, unless an argument is an array that has to move. A constructor's
    `self` is not inspected, since it has no fields yet.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        config: Any = jax.config
        from_host = config.jax_transfer_guard_host_to_device
        from_device = config.jax_transfer_guard_device_to_device
        is_guarded = from_host in _IMPLICIT_ONLY or from_device in _IMPLICIT_ONLY
        if not is_guarded or _moves_an_array((args[1:] if is_constructor else args, kwargs)):
            return function(*args, **kwargs)
        with (
            jax.transfer_guard_host_to_device(_lift(from_host)),
            jax.transfer_guard_device_to_device(_lift(from_device)),
        ):
            return function(*args, **kwargs)

    return call


def _lift(level: str | None) -> str | None:
    return "allow" if level in _IMPLICIT_ONLY else level


def _moves_an_array(arguments: Any) -> bool:
    """Whether an array is on the host, or two that are not tiny are on different devices."""
    leaves = jax.tree.leaves(arguments)
    if any(isinstance(x, np.ndarray) for x in leaves):
        return True
    arrays = (x for x in leaves if isinstance(x, jax.Array) and not isinstance(x, Tracer))
    return len({frozenset(x.devices()) for x in arrays if x.size > _MAX_SCALAR_SIZE}) > 1
