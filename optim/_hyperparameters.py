"""Checks on hyperparameters, and the scalars that a step derives from them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from jax.typing import ArrayLike

from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.integers import as_real
from fnops._core.values import ROUNDING, nan_unless, snap_to_zero

Scalar = float | Array
Rate = Scalar | Callable[[Array], ArrayLike]


def non_negative(name: str, value: ArrayLike) -> Scalar:
    return _checked(name, value, lambda v: v >= 0, "at least 0")


def positive(name: str, value: Scalar) -> Scalar:
    return _checked(name, value, lambda v: v > 0, "above 0")


def data_size(num_data: Scalar) -> Scalar:
    if isinstance(num_data, Array) and num_data.dtype == jnp.float16:
        rule = "above 0 and fit float16; give `inject_hyperparams` `hyperparam_dtype=jnp.float32`"
        return _checked("num_data", num_data, lambda v: (v > 0) & (v < jnp.inf), rule)
    return positive("num_data", num_data)


def decay_rate(name: str, value: Scalar) -> Scalar:
    """The share of a moving average that survives a step."""
    if isinstance(value, Array) and value.dtype in (jnp.float16, jnp.bfloat16):
        raise ArgumentError(
            f"`{name}` is {value.dtype}, in which a rate such as 0.999 rounds badly or to 1; pass "
            "a float, and give `optax.inject_hyperparams` `hyperparam_dtype=jnp.float32`"
        )
    return _checked(name, value, lambda v: (v >= 0) & (v < 1), "at least 0 and below 1")


def schedule(learning_rate: Rate) -> Callable[[Array], Array]:
    """A function from the number of steps taken to the learning rate."""
    if callable(learning_rate):
        return lambda count: jnp.asarray(non_negative("learning_rate", learning_rate(count)))
    constant = non_negative("learning_rate", learning_rate)
    return lambda count: jnp.asarray(constant)


def bias_factor(rate: Scalar, count: Array) -> Array:
    """`1 / (1 - rate**count)`, without the cancellation at a rate near 1."""
    log_rate = jnp.log1p(rate - 1)
    return -1 / jnp.expm1(count.astype(log_rate.dtype) * log_rate)


def _checked(name: str, value: Any, holds: Callable[[Any], Any], rule: str) -> Scalar:
    """A concrete value out of range raises, and a traced one becomes NaN."""
    if not isinstance(value, int | float | np.number | np.ndarray | Array) or np.ndim(value):
        fix = "; schedule it with `optax.inject_hyperparams`" if callable(value) else ""
        raise ArgumentTypeError(f"`{name}` must be a number, got {value!r}{fix}")
    if isinstance(value, Tracer):
        value = snap_to_zero(jnp.asarray(value, jnp.result_type(float)))
        return nan_unless(holds(value), value, f"`{name}` must be {rule}")
    if isinstance(value, Array):
        value = jax.device_get(value)  # Explicitly, for the transfer guard.
        value = 0.0 if -ROUNDING < float(value) < 0 else value
    if not holds(float(value := as_real(name, value))):
        raise ArgumentError(f"`{name}` must be {rule}, got {value}")
    return float(value)
