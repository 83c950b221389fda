"""A family's log-prob everywhere, from its `_log_density` and `_partials` within the support.

The derivatives are written by hand. Those that JAX would derive cancel at large parameters, and are
NaN on the edge of the support.
"""

import functools
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import masked
from fnops._special.arithmetic import scale_tangent

if TYPE_CHECKING:
    from fnops.distributions._family import Family


def masked_log_density(family: "Family", x: Array) -> Array:
    """`_log_density` within the support, and -inf outside it."""
    if family._masks_support:
        return family._log_density(x)
    outside = family._outside(x)
    if not family._handles_infinity:
        # A count's bounds read no rate, so XLA can fold the factorials of constant data.
        is_unsafe = family._outside_bounds(x) if family._integer_valued else outside
        x = jnp.where(is_unsafe, family._safe_value(), x)
    return jnp.where(outside, -jnp.inf, family._log_density(x))


log_prob_with_partials = custom_jvp(masked_log_density)


@functools.partial(log_prob_with_partials.defjvp, symbolic_zeros=True)
def _log_prob_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Sums each partial derivative times its tangent. The result is 0 outside the support."""
    (family, x), (dfamily, dx) = primals, tangents
    value, outside = log_prob_with_partials(family, x), family._outside(x)
    event_ndims = {"x": len(family.event_shape), **family._parameter_ndims}

    def inside(name: str) -> Array:
        """The support's mask, at the rank of the argument `name`."""
        event_axes = range(outside.ndim, outside.ndim + event_ndims.get(name, 0))
        return jnp.expand_dims(~outside, event_axes) if outside.ndim else ~outside

    partials = family._partials(jnp.where(inside("x"), x, family._safe_value()))
    dvalue = jnp.zeros_like(value)
    for name, tangent in {"x": dx, **dfamily._parameters}.items():
        if not isinstance(tangent, SymbolicZero):
            term = scale_tangent(masked(inside(name), partials[name]), tangent)
            dvalue += term.sum(range(-ndims, 0)) if (ndims := event_ndims.get(name)) else term
    return value, dvalue
