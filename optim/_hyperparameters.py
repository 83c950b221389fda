"""Checks on an optimizer's arguments. Each returns the value to compute with."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike

from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops._core.integers import as_real
from fnops._core.trees.layout import AxisNameOrSpecs, Layout
from fnops._core.values import ROUNDING, nan_unless, snap_to_zero

Scalar = float | Array
ScalarOrSchedule = Scalar | Callable[[Array], ArrayLike]


def non_negative(name: str, value: ArrayLike) -> Scalar:
    return _checked(name, value, lambda v: v >= 0, "at least 0")


def positive(name: str, value: Scalar) -> Scalar:
    return _checked(name, value, lambda v: v > 0, "above 0")


def num_data(value: Scalar) -> Scalar:
    if isinstance(value, Array) and value.dtype == jnp.float16:
        requirement = (
            "above 0 and fit float16; give `inject_hyperparams` `hyperparam_dtype=jnp.float32`"
        )
        return _checked("num_data", value, lambda v: (v > 0) & (v < jnp.inf), requirement)
    return positive("num_data", value)


def decay_rate(name: str, value: Scalar) -> Scalar:
    """The decay of a moving average, such as Adam's `b1`."""
    if isinstance(value, Array) and value.dtype in (jnp.float16, jnp.bfloat16):
        raise ArgumentError(
            f"`{name}` is {value.dtype}, in which a rate such as 0.999 rounds badly or to 1; pass "
            "a float, and give `optax.inject_hyperparams` `hyperparam_dtype=jnp.float32`"
        )
    return _checked(name, value, lambda v: (v >= 0) & (v < 1), "at least 0 and below 1")


def schedule(learning_rate: ScalarOrSchedule) -> Callable[[Array], Array]:
    """A function from the number of steps taken to the learning rate."""
    if callable(learning_rate):
        return lambda count: jnp.asarray(non_negative("learning_rate", learning_rate(count)))
    constant = non_negative("learning_rate", learning_rate)
    return lambda count: jnp.asarray(constant)


def max_trust_ratio(value: Scalar | None) -> Scalar:
    return positive("max_trust_ratio", math.inf if value is None else value)


def layout(axis_name: AxisNameOrSpecs) -> Layout:
    """An optimizer's `axis_name`. Unlike an op's, it may name axes only with strings."""
    names = [axis_name] if isinstance(axis_name, str) else axis_name
    if names is None or (type(names) in (tuple, list) and all(isinstance(n, str) for n in names)):
        return Layout(tuple(names) if names else None)
    if not all(isinstance(leaf, PartitionSpec) for leaf in jax.tree.leaves(axis_name)):
        raise ArgumentTypeError(
            f"`axis_name` is {axis_name!r}; pass a mesh axis, a tuple of them, or the parameters' "
            "`PartitionSpec`s"
        )
    return Layout.from_specs(axis_name)


def _checked(name: str, value: Any, is_valid: Callable[[Any], Any], requirement: str) -> Scalar:
    """A concrete value out of range raises, and a traced one becomes NaN.

    An array that is just below 0 counts as 0, because a compiled schedule can end there.
    """
    if not isinstance(value, int | float | np.number | np.ndarray | Array) or np.ndim(value):
        fix = "; schedule it with `optax.inject_hyperparams`" if callable(value) else ""
        raise ArgumentTypeError(f"`{name}` must be a number, got {value!r}{fix}")
    if isinstance(value, Tracer):
        value = snap_to_zero(jnp.asarray(value, jnp.result_type(float)))
        return nan_unless(is_valid(value), value, f"`{name}` must be {requirement}")
    if isinstance(value, Array):
        value = jax.device_get(value)  # The transfer guard allows only an explicit transfer.
        value = 0.0 if -ROUNDING < float(value) < 0 else value
    value = as_real(name, value)
    if not is_valid(float(value)):
        raise ArgumentError(f"`{name}` must be {requirement}, got {value}")
    return float(value)
