"""Tails of the gamma and beta distributions, by quadrature.

JAX's `gammainc` and `betainc` subtract large `lgamma` terms, and `betainc` has no derivative in its
parameters. Here a tail is the density of `log(x)` or `logit(x)`, which the caller knows precisely,
times the integral of its decay from that point outwards. The integral takes the trapezoidal rule
after the substitution `s = exp(t - exp(-t))` of Takahasi and Mori (Publ. RIMS 9, 1974).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.values import masked
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.exponentials import exp_remainder
from fnops._special.integrals import sum_over_nodes
from fnops._special.log_space import LogTails, log_complement
from fnops._special.logs import safe_log
from fnops._special.series import by_precision
from fnops._special.stirling import lgamma_difference

_LINEAR_FROM = 40.0  # This far out, the log-density is a straight line or has no mass left.
_MIN_SLOPE = 1e-6  # A line that falls more slowly than this still has mass beyond the last node.
_MAX_CURVATURE = 1e24  # Beyond this the density is normal, and the nodes' squares underflow.
_SMALL_SHAPE = 0.1  # Below this shape parameter, a tail may hold nearly all of the mass.


class Tail(NamedTuple):
    """The tail that starts at a point, and leads away from the bulk of the mass."""

    is_lower: Array
    width: Array  # Its mass, divided by the density at its start.

    def cdf(self, density: Array) -> Array:
        """The cdf, given the density of `log(x)` or `logit(x)` at the tail's start."""
        return jnp.where(self.is_lower, density * self.width, 1 - density * self.width)

    def survival(self, density: Array) -> Array:
        """The survival function, given the same."""
        return Tail(~self.is_lower, self.width).cdf(density)

    def logs(self, log_density: Array, density: Array) -> LogTails:
        """The logs of both. `density` keeps its derivative at 0, which its log cannot."""
        own, other = log_density + safe_log(self.width), log_complement(density * self.width)
        return LogTails(own, other).swapped(~self.is_lower)


def gamma_upper_limit(a: Array) -> Array:
    """A value above which a standard Gamma(a) has no mass, and at which nothing overflows."""
    return jnp.clip(2 * a, 1e18, jnp.finfo(a.dtype).max)


class _Decay(NamedTuple):
    """At a distance `s` into a tail, the log-density has fallen by `slope * s + remainder(s)`."""

    slope: Array
    curvature: Array  # The second derivative of `remainder` at 0.
    final_slope: Array  # The slope of the whole fall, far out.
    remainder: Callable[..., Array]  # It takes `s` and then `arguments`.
    arguments: tuple[Array, ...]  # `remainder` is proportional to the first of these.


def gamma_tail(a: Array, x: Array, excess: Array) -> Tail:
    """The tail of a standard Gamma(a) at `x`, where `excess` is `x - a`."""
    is_lower = excess < 1
    sign = jnp.where(is_lower, -1, 1).astype(x.dtype)
    decay = _Decay(
        slope=sign * excess,
        curvature=x,
        final_slope=a,
        remainder=_gamma_remainder,
        arguments=(x, sign),
    )
    return Tail(is_lower, _integrate(decay))


def gamma_log_tails(
    a: Array, x: Array, log_x: Array, excess: Array, log_density: Array
) -> LogTails:
    """Both tails of a standard Gamma(a), given the log-density of `log(x)`."""
    tail = gamma_tail(a, x, excess)
    is_heavy = tail.is_lower & (a < _SMALL_SHAPE)
    x, log_x = masked(is_heavy, x), masked(is_heavy, log_x)
    a = jnp.where(a < _SMALL_SHAPE, a, _SMALL_SHAPE)
    log_lower = _log_power_series(a, 0.0, x, log_x, by_precision(x, 10, 18))
    by_series = LogTails.of_one(tail.is_lower, log_lower)
    return by_series.where(is_heavy, tail.logs(log_density, jnp.exp(log_density)))


def _gamma_remainder(s: Array, x: Array, sign: Array) -> Array:
    return x * exp_remainder(sign * s)


def beta_tail(a: Array, b: Array, p: Array, q: Array, excess: Array) -> Tail:
    """The tail of Beta(a, b) at `p = 1 - q`, where `excess` is `(a + b) * p - a`."""
    is_lower = excess < q - p
    sign = jnp.where(is_lower, -1, 1).astype(p.dtype)
    decay = _Decay(
        remainder=_beta_remainder,
        arguments=(a + b, sign, p, q),
        final_slope=jnp.where(is_lower, a, b),
        slope=sign * excess,
        curvature=(a + b) * p * q,
    )
    return Tail(is_lower, _integrate(decay))


def beta_log_tails(
    a: Array,
    b: Array,
    shares: tuple[Array, Array],
    log_shares: LogTails,
    excess: Array,
    log_density: Array,
    density: Array,
) -> LogTails:
    """Both tails of Beta(a, b) at `shares`, which are `p` and `q`, given their logit's density."""
    tail = beta_tail(a, b, *shares, excess)
    # From here on, the tail is the lower one.
    a, b = jnp.where(tail.is_lower, a, b), jnp.where(tail.is_lower, b, a)
    p, log_p = jnp.where(tail.is_lower, *shares), jnp.where(tail.is_lower, *log_shares)
    is_heavy = (a < _SMALL_SHAPE) & (a < b / 4) & (log_p > -jnp.inf)
    a, b = jnp.where(is_heavy, a, _SMALL_SHAPE), jnp.where(is_heavy, b, 1)
    p, log_p = masked(is_heavy, p), masked(is_heavy, log_p)
    series = _log_power_series(a, p, b * p, log_p + safe_log(b), by_precision(p, 18, 46))
    by_series = LogTails.of_one(tail.is_lower, series + lgamma_difference(a + b, b, a))
    return by_series.where(is_heavy, tail.logs(log_density, density))


def _log_power_series(a: Array, p: Array | float, x: Array, log_x: Array, terms: int) -> Array:
    """`log(x**a / gamma(a) * sum(c[n] / (a + n)))`, with `c[n] = c[n - 1] * (p - x / n)` from 1.

    This is the series of a lower tail (DLMF 8.7.1 and 8.17.7). Each term of its log is proportional
    to a small `a`, so the log keeps its digits where the tail is nearly 1.
    """
    total = 0.0
    for n in range(terms, 0, -1):
        total = (p - x / n) * (1 / (a + n) + total)
    return a * log_x - lgamma_difference(1 + a, jnp.ones((), a.dtype), a) + jnp.log1p(a * total)


def _beta_remainder(s: Array, total: Array, sign: Array, p: Array, q: Array) -> Array:
    return total * jnp.log1p(q * exp_remainder(-sign * p * s) + p * exp_remainder(sign * q * s))


def _integrate(decay: _Decay) -> Array:
    """The integral of `exp(-slope * s - remainder(s))` over positive `s`."""
    slope, curvature, final_slope, remainder, arguments = decay
    # A sharp normal peak is widened, and the result is narrowed again.
    shrink = lax.stop_gradient(jnp.sqrt(jnp.minimum(_MAX_CURVATURE / curvature, 1)))
    arguments, slope = (arguments[0] * shrink * shrink, *arguments[1:]), slope * shrink
    scale = lax.stop_gradient(1 / (1 + jnp.abs(slope) + jnp.sqrt(curvature) * shrink))
    rule = _nodes_and_weights(scale)

    def term(row: Array, scale: Array, slope: Array, final_slope: Array, *rest: Array) -> Array:
        s = scale * row[0]
        curved = jnp.minimum(s, _LINEAR_FROM)
        exponent = -slope * curved - remainder(curved, *rest) - final_slope * (s - curved)
        # The last weights are huge, and would overflow a cotangent where the height is 0.
        height = jnp.exp(exponent)
        return masked(height != 0, row[1] * height)

    # A flat line is made steeper for the rule, and the area that this loses is added exactly.
    is_flat = final_slope < _MIN_SLOPE
    steeper_slope = jnp.where(is_flat, _MIN_SLOPE, final_slope)
    area = scale * sum_over_nodes(term, rule, (scale, slope, steeper_slope, *arguments))
    start = masked(is_flat, jnp.full_like(scale, _LINEAR_FROM))
    height = jnp.exp(-slope * start - remainder(start, *arguments))
    lost_area = masked(is_flat, height * (safe_reciprocal(final_slope) - 1 / _MIN_SLOPE))
    return shrink * (area + lost_area)


def _nodes_and_weights(like: Array) -> Array:
    """The double-exponential rule for the dtype of `like`. Each row is a node and its weight."""
    step, first = by_precision(like, (0.2, -3.0), (0.08, -3.6))
    t = np.arange(first, 21, step)
    nodes = np.exp(t - np.exp(-t))
    return jnp.asarray(np.stack([nodes, nodes * (1 + np.exp(-t)) * step], 1), like.dtype)
