"""A family's CDF everywhere, from its `_cdf` between the bounds."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.values import masked
from fnops._special.arithmetic import scale_tangent
from fnops._special.corrected import clip_probability
from fnops.distributions._log_prob import masked_log_density

if TYPE_CHECKING:
    from fnops.distributions._family import Family


def extended_cdf(family: "Family", x: Array) -> Array:
    """`_cdf` between the bounds, 0 below them and 1 above them."""
    family, x = _shrink_if_huge(family, x)
    (low, high), is_discrete = family._bounds(), family._integer_valued
    low, high = -jnp.inf if low is None else low, jnp.inf if high is None else high
    x = jnp.floor(x) if is_discrete else x
    below, above = (x < low) if is_discrete else (x <= low), x >= high
    value = clip_probability(family._cdf(jnp.where(below | above, family._safe_value(), x)))
    value = jnp.where(below, 0, jnp.where(above, 1, value))
    return value if is_discrete else value + _edge_derivative(family, x)


def _edge_derivative(family: "Family", x: Array) -> Array | float:
    """A term whose value is 0. Where `x` is on a bound, it has the CDF's one-sided derivative."""
    term = 0.0
    for bound in (jnp.asarray(b, x.dtype) for b in family._bounds() if b is not None):
        density = jnp.exp(masked_log_density(lax.stop_gradient(family), lax.stop_gradient(bound)))
        on_edge = (x == bound) & jnp.isfinite(bound)
        term += scale_tangent(
            jnp.where(on_edge, density, 0), masked(on_edge, x) - masked(on_edge, bound)
        )
    return term


def _shrink_if_huge(family: "Family", x: Array) -> tuple["Family", Array]:
    """Scales both down if the family is so wide that `1 / width` would underflow."""
    if not family._scales_with_x:
        return family, x
    is_huge = family._width() > jnp.finfo(x.dtype).max / 2**40
    factor = jnp.where(is_huge, 2.0**-40, 1).astype(x.dtype)
    scaled = {name: getattr(family, name) * factor for name in family._scales_with_x}
    return family._replace(**scaled), x * factor
