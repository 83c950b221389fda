"""Argument checks that the distributions share."""

from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from fnops._core.arguments import below_limit
from fnops._core.dtypes import real
from fnops._core.errors import ArgumentError, ArgumentTypeError
from fnops.distributions._distribution import Distribution, Shape


def checked_sample_shape(shape: Any, name: str = "sample_shape") -> Shape:
    """Returns an int or a sequence of ints as a tuple."""
    sizes = tuple(shape) if isinstance(shape, list | tuple) else (shape,)
    for size in sizes:
        if not (isinstance(size, int | np.integer) or jax.export.is_symbolic_dim(size)):
            raise ArgumentTypeError(f"`{name}` is {shape!r}; pass a tuple of Python ints")
        if size < 0:
            raise ArgumentError(f"`{name}` is {shape!r}; pass sizes of at least 0")
    below_limit(name, shape)
    return tuple(int(size) if isinstance(size, np.integer) else size for size in sizes)


def checked_distribution(name: str, value: Any, *, of_arrays: bool = False) -> Distribution:
    """Returns `value` if it is a distribution. `of_arrays` refuses a `Joint`."""
    if not isinstance(value, Distribution):
        raise ArgumentTypeError(
            f"`{name}` is a {type(value).__name__}; pass a distribution such as `Normal(0., 1.)`, "
            "or an instance of your own subclass of `Distribution`"
        )
    if of_arrays and value._has_parts:
        raise ArgumentTypeError(f"`{name}` holds a Joint; wrap the Joint's parts instead")
    return value


def checked_event(x: ArrayLike, event_shape: Shape, name: str = "x") -> Array:
    """Returns `x` as a real array, whose shape must end in `event_shape`."""
    x = real(name, x)
    if x.ndim < len(event_shape) or x.shape[x.ndim - len(event_shape) :] != event_shape:
        raise ArgumentError(
            f"`{name}` has shape {x.shape}, but the event has shape {event_shape}; pass an array "
            "whose shape ends in that"
        )
    return x
