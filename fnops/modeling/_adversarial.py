"""Projected gradient ascent on an input."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.typing import ArrayLike

from fnops._core.arguments import below_limit, decaying_scalar, function
from fnops._core.dtypes import floating, widen
from fnops._core.errors import ArgumentError, error_context
from fnops._core.op import as_array
from fnops._core.transfers import allows_scalar_transfers
from fnops._core.values import nan_unless
from fnops._sharding.collectives import AxisName, axis_tuple
from fnops._sharding.varying import cast_varying_as_result
from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_norm import scaled_norm


# The op as a whole is not jitted, since a new `loss` would compile again. Its parts are.
@functools.partial(jax.jit, static_argnames="axis_name")
def _pgd_step(
    delta: Array, grad: Array, radius: Array, step_size: Array, *, axis_name: AxisName
) -> Array:
    """`delta + step_size * grad / |grad|`, projected onto the ball of `radius`."""
    reduction = Reduction.whole([delta], axis_name)
    delta += step_size * scaled_norm([grad], reduction).unit(grad)
    return scaled_norm([delta], reduction).clip(delta, radius)


@allows_scalar_transfers
def adversarial_perturbation(
    loss: Callable[[Array], Array],
    x: ArrayLike,
    *,
    epsilon: ArrayLike,
    steps: int = 2,
    step_size: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> Array:
    """A `delta` with `|delta| <= epsilon` that raises `loss(x + delta)`, by L2 PGD.

    From 0, each step adds `step_size * g / |g|` for the gradient `g` there, and scales `delta` back
    if it is too long (Madry et al., arXiv:1706.06083). The gradient of a confident model is tiny,
    and still gives a whole step; one of exactly 0 gives none, as does one that underflows a float16
    `x`. One norm spans all of `x`, so `vmap` this for an attack on each example.

    The result can be differentiated. Adversarial training usually takes it as a constant, which
    is also cheaper: wrap it in `lax.stop_gradient`.

    Args:
        loss: From an array like `x` to a scalar. It may close over the model, and is traced on
            every call, so call this inside your jitted step.
        x: Of any shape.
        epsilon: The radius.
        steps: How many, as a Python int.
        step_size: Their length. The default is `epsilon / steps`.
        axis_name: `shard_map` or `vmap` axes that split `x`, and so extend the norm.

    Returns:
        `delta`, in the shape and float dtype of `x`.

    Examples:
        >>> tiny = lambda x: 1e-30 * x @ jnp.array([3.0, 4.0])
        >>> delta = fnops.adversarial_perturbation(tiny, jnp.zeros(2), epsilon=5.0)
        >>> print(*(f"{entry:.4f}" for entry in delta))
        3.0000 4.0000
    """
    with error_context("adversarial_perturbation"):
        if isinstance(steps, bool) or not isinstance(steps, int | np.integer) or steps < 0:
            raise ArgumentError(f"`steps` is {steps!r}; pass a Python int of at least 0")
        below_limit("steps", steps)
        x, axis_name = floating("x", x), axis_tuple(axis_name) or None
        objective = functools.partial(_perturbed_loss, function("loss", loss), x)
        step_size = None if step_size is None else as_array("step_size", step_size)
        epsilon = as_array("epsilon", epsilon)
        delta, radius, step_size = _initialize(x, epsilon, step_size, max(int(steps), 1))
        # Under `shard_map`, `delta` must vary over the axes that the loss does. Otherwise its
        # gradient would be summed over shards that each run an attack of their own.
        delta = cast_varying_as_result(lambda delta: (objective(delta), radius, step_size), delta)

        def step(delta: Array) -> Array:
            grad = jax.grad(objective)(delta)
            return _pgd_step(delta, grad, radius, step_size, axis_name=axis_name)

        if isinstance(delta, Tracer):
            return lax.fori_loop(0, int(steps), lambda _, delta: step(delta), delta).astype(x.dtype)
        for _ in range(steps):  # Outside `jit`, JAX's loop would compile on every call.
            delta = step(delta)
        return delta.astype(x.dtype)


def _perturbed_loss(loss: Callable, x: Array, delta: Array) -> Array:
    result = floating("loss(x)", loss((widen(x) + delta).astype(x.dtype)))
    if result.ndim:
        raise ArgumentError(
            f"`loss` gives shape {result.shape}; pass a function that gives a scalar, and `vmap` "
            "the whole call for an attack on each example"
        )
    return result


@jax.jit
def _initialize(
    x: Array, epsilon: Array, step_size: Array | None, steps: int
) -> tuple[Array, Array, Array]:
    """The first `delta`, which is 0, and the checked radius and step size."""
    zeros = jnp.zeros_like(widen(x))

    def checked(name: str, value: Array) -> Array:
        value = decaying_scalar(name, value, zeros.dtype)
        message = f"adversarial_perturbation: `{name}` must not be negative"
        return nan_unless(value >= 0, value, message)

    radius = checked("epsilon", epsilon)
    return zeros, radius, radius / steps if step_size is None else checked("step_size", step_size)
