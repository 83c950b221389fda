"""The probability that a scalar distribution gives to an interval."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.values import masked
from fnops._special.log_space import LogTails, log1mexp, log_divide
from fnops._special.logs import safe_log
from fnops.distributions._distribution import Distribution
from fnops.distributions.combinators._supports import inner_value, is_count

_NODES = 8


class Cut(NamedTuple):
    """A value, and the tails of a distribution there."""

    x: Array
    tails: LogTails

    def where(self, condition: Array, otherwise: "Cut") -> "Cut":
        x = jnp.where(condition, self.x, otherwise.x)
        return Cut(x, self.tails.where(condition, otherwise.tails))


def log_mass_between(d: Distribution, start: Cut, end: Cut) -> Array:
    """The log-probability of a draw above `start` and at most `end`.

    That is the smaller of the two tails that hold the interval, less the part beyond it. Where the
    two nearly cancel, a sum over the interval has more digits. The sum misses kinks and poles, so
    it is taken only if it is within the rounding error of the difference.
    """
    outer, log_share_beyond = _enclosing_tail(start, end)
    difference = outer + log1mexp(log_share_beyond)
    size = lax.stop_gradient(jnp.maximum(-outer, 1))
    is_narrow = (log_share_beyond > -jnp.minimum(size / 20, 2)) & jnp.isfinite(end.x - start.x)
    by_sum = _log_sum_over(d, start.x, end.x, is_narrow)
    error = jnp.abs(jnp.exp(log_divide(by_sum, outer)) + jnp.expm1(log_share_beyond))
    return jnp.where(
        is_narrow & (error < 32 * jnp.finfo(size.dtype).eps * size), by_sum, difference
    )


def log_mass_by_difference(start: Cut, end: Cut) -> Array:
    """`log_mass_between`, for an interval that is known not to be narrow."""
    outer, log_share_beyond = _enclosing_tail(start, end)
    return outer + log1mexp(log_share_beyond)


def _enclosing_tail(start: Cut, end: Cut) -> tuple[Array, Array]:
    is_lower = end.tails.lower < start.tails.upper
    outer = jnp.where(is_lower, end.tails.lower, start.tails.upper)
    return outer, log_divide(jnp.where(is_lower, start.tails.lower, end.tails.upper), outer)


def _log_sum_over(d: Distribution, start: Array, end: Array, wanted: Array) -> Array:
    """Gauss-Legendre quadrature. For counts the nodes are rounded, or are all of a few counts."""
    width = masked(wanted, end - start)[None]
    points, weights, index = (
        jnp.asarray(x, width.dtype).reshape((-1,) + (1,) * wanted.ndim)
        for x in (*np.polynomial.legendre.leggauss(_NODES), np.arange(_NODES))
    )
    offsets, weights = width * (1 - jnp.abs(points)) / 2, width * weights / 2
    start, end = start[None], end[None]
    if is_count(d):
        nodes = jnp.where(points < 0, start + 1 + jnp.floor(offsets), end - jnp.floor(offsets))
        nodes = jnp.where(width > _NODES, nodes, jnp.minimum(start + 1 + index, end))
        weights = jnp.where(width > _NODES, weights, (index < width).astype(width.dtype))
    else:
        nodes = jnp.where(points < 0, start + offsets, end - offsets)
    stand_in = jnp.broadcast_to(inner_value(d, width.dtype), nodes.shape)
    log_probs = masked(wanted[None], d.log_prob(jnp.where(wanted[None], nodes, stand_in)))
    largest = lax.stop_gradient(log_probs).max(0, keepdims=True)
    return largest[0] + safe_log((weights * jnp.exp(log_divide(log_probs, largest))).sum(0))
