"""The parts of a `Joint` that are no distributions."""

from types import FunctionType
from typing import Any

from jax import Array
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter, widen
from fnops._core.errors import ArgumentTypeError, error_context
from fnops._core.node import Node


class Deterministic(Node):
    """A `Joint`'s part that is computed from its parents. Its value is any pytree.

    `sample` and `constrain` return it. `log_prob` computes it anew, so you need not pass it.

    Examples:
        >>> from fnops.distributions import Deterministic, Joint, Normal
        >>> model = Joint({"z": Normal(0.0, 1.0), "area": lambda z: Deterministic(z * z)})
        >>> print(model.sample(jax.random.key(0), given={"z": 3.0})["area"])
        9.0
    """

    value: Any

    def __init__(self, value: Any) -> None:
        _refuse_a_function("Deterministic", value)
        self._set(value=value)


class Factor(Node):
    """A `Joint`'s part with no value. The sum of `log_weight` is added to `log_prob`.

    It is Stan's `target +=`, and has no effect on `sample`.

    Examples:
        >>> from fnops.distributions import Factor, Flat, Joint
        >>> weights = Flat(fnops.constraints.real, (2,))
        >>> model = Joint({"w": weights, "lasso": lambda w: Factor(-jnp.abs(w))})
        >>> print(model.log_prob({"w": [1.0, -2.0]}))
        -3.0
    """

    log_weight: Array

    def __init__(self, log_weight: ArrayLike) -> None:
        _refuse_a_function("Factor", log_weight)
        with error_context("Factor"):
            self._set(log_weight=widen(parameter("log_weight", log_weight)))


def _refuse_a_function(name: str, value: Any) -> None:
    if isinstance(value, FunctionType):
        with error_context(name):
            raise ArgumentTypeError(
                f"got a function; put the parents outside, as in `lambda a, b: {name}(a * b)`"
            )
