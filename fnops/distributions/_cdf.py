"""A family's CDF, its logs and its inverse everywhere, from the formulas between the bounds."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.values import masked
from fnops._special.arithmetic import scale_tangent
from fnops._special.corrected import clip_probability
from fnops._special.log_space import LogTails
from fnops.distributions._log_prob import masked_log_density
from fnops.distributions._quantiles import Bounds, invert_between

if TYPE_CHECKING:
    from fnops.distributions._family import Family


def extended_cdf(family: "Family", x: Array) -> Array:
    """`_cdf` between the bounds, 0 below them and 1 above them."""
    family, x, below, above = _locate(family, x)
    value = clip_probability(family._cdf(jnp.where(below | above, family._safe_value(), x)))
    value = jnp.where(below, 0, jnp.where(above, 1, value))
    return value if family._integer_valued else value + _edge_derivative(family, x)


def extended_tails(family: "Family", x: Array) -> LogTails:
    """`_tails` between the bounds, and their limits beyond. A log of -inf has gradient 0."""
    family, x, below, above = _locate(family, x)
    lower, upper = family._tails(jnp.where(below | above, family._safe_value(), x))
    edge = 0.0 if family._integer_valued else _edge_derivative(family, x)
    lower, upper = jnp.where(above, edge, lower), jnp.where(below, -edge, upper)
    return LogTails(
        jnp.where(below | (lower == -jnp.inf), -jnp.inf, lower),
        jnp.where(above | (upper == -jnp.inf), -jnp.inf, upper),
    )


def extended_quantile(family: "Family", tails: LogTails) -> Array:
    """`_quantile` for probabilities between 0 and 1, and the bounds for those two."""
    return invert_between(_both_bounds(family), lambda tails: family._quantile(*tails), tails)


def _both_bounds(family: "Family") -> Bounds:
    low, high = family._bounds()
    return -jnp.inf if low is None else low, jnp.inf if high is None else high


def _locate(family: "Family", x: Array) -> tuple["Family", Array, Array, Array]:
    """The family and `x` as the formulas take them, and where the CDF is 0 and where it is 1."""
    family, x = _shrink_if_huge(family, x)
    low, high = _both_bounds(family)
    x = jnp.floor(x) if family._integer_valued else x
    return family, x, (x < low) if family._integer_valued else (x <= low), x >= high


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
