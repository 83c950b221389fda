"""Building and checking optax transforms."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from fnops._core.errors import ArgumentTypeError, error_context
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.trees.paths import PyTree


def make_transform(
    name: str, state_type: type, init: Callable[..., Any], update: Callable[[Any, Any, Any], tuple]
) -> optax.GradientTransformationExtraArgs:
    """A transform that checks its state, ignores extra arguments, and has `name` in its errors."""

    @allows_scalar_transfers
    @error_context(name)
    def checked_update(updates: PyTree, state: Any, params: PyTree = None, **_: Any) -> tuple:
        return update(updates, checked_state(state, state_type), params)

    return optax.GradientTransformationExtraArgs(
        allows_scalar_transfers(error_context(name)(init)), checked_update
    )


def as_transform(name: str, value: Any) -> optax.GradientTransformationExtraArgs:
    """Converts anything with `init` and `update`, such as `optax.MultiSteps`, to a transform."""
    if not all(callable(getattr(value, method, None)) for method in ("init", "update")):
        raise ArgumentTypeError(
            f"`{name}` is {value!r}; pass an optax transform, such as `sgld(...)` or `lamb(...)`"
        )
    if isinstance(value, optax.MultiSteps):
        return optax.GradientTransformationExtraArgs(value.init, value.update)  # pyright: ignore[reportArgumentType]
    return optax.with_extra_args_support(value)


def checked_state(state: Any, state_type: type) -> Any:
    if not isinstance(state, state_type):
        raise ArgumentTypeError(
            f"`state` is a {type(state).__name__}; pass the {state_type.__name__} that `init` "
            "returned, as in `update(gradients, state, params)`"
        )
    return state


def init_count() -> Array:
    return jnp.zeros((), jnp.int32)


def next_count(count: Array) -> Array:
    return jnp.asarray(optax.safe_increment(count))
