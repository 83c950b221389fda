"""Skipping a derivative that the envelope theorem shows to be 0."""

import functools

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero

from fnops._core.autodiff.custom_jvp import custom_jvp


@custom_jvp
def stationary(x: Array) -> Array:
    """Returns `x`, in which the caller's result must have a partial derivative of 0 everywhere.

    The first derivative treats it as a constant. Higher ones do not, unlike with `stop_gradient`,
    because the rule returns `x` itself.
    """
    return x


@functools.partial(stationary.defjvp, symbolic_zeros=True)
def _stationary_jvp(primals: tuple, _: tuple) -> tuple:
    return primals[0], SymbolicZero(jax.typeof(primals[0]).to_tangent_aval())
