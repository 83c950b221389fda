"""A family's cdf everywhere, from its formula between the bounds."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.values import masked
from fnops._special.corrected import clip_probability
from fnops._special.products import scale_tangent


@jax.jit
def cdf_of(family: Any, x: Array) -> Array:
    return family._at(x, lambda family, x: _everywhere(*_in_a_safe_unit(family, x)))


def _everywhere(family: Any, x: Array) -> Array:
    low, high = family._bounds()
    low, high = -jnp.inf if low is None else low, jnp.inf if high is None else high
    x = jnp.floor(x) if family._counts else x
    below, above = (x < low) if family._counts else (x <= low), x >= high
    value = clip_probability(family._cdf(jnp.where(below | above, family._stand_in(), x)))
    value = jnp.where(below, 0, jnp.where(above, 1, value))
    return value if family._counts else value + _rise_from_an_edge(family, x)


def _rise_from_an_edge(family: Any, x: Array) -> Array | float:
    """0, with the slope that the cdf has on the support's side where `x` is on its edge."""
    rise = 0.0
    for bound in (jnp.asarray(b, x.dtype) for b in family._bounds() if b is not None):
        density = jnp.exp(lax.stop_gradient(family)._value(lax.stop_gradient(bound)))
        on_edge = (x == bound) & jnp.isfinite(bound)
        rise += scale_tangent(
            jnp.where(on_edge, density, 0), masked(on_edge, x) - masked(on_edge, bound)
        )
    return rise


def _in_a_safe_unit(family: Any, x: Array) -> tuple[Any, Array]:
    """Both in a larger unit if the family is so wide that its reciprocal would underflow."""
    if not family._lengths:
        return family, x
    unit = jnp.where(family._spread() > jnp.finfo(x.dtype).max / 2**40, 2.0**-40, 1).astype(x.dtype)
    lengths = {name: getattr(family, name) * unit for name in family._lengths}
    return family._replace(**lengths), x * unit
