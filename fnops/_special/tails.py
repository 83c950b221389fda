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
from fnops._special._gpu.quadrature import sum_in_few_passes
from fnops._special.exponentials import exp_remainder
from fnops._special.quadrature import sum_in_a_loop
from fnops._special.quotients import safe_reciprocal
from fnops._special.series import by_precision
from fnops._tuning.choice import tuned

_STRAIGHT = 40.0  # This far out, the log-density is a straight line or has no mass left.
_FLAT = 1e-6  # A line that falls more slowly than this outlasts the nodes.
_SHARP = 1e24  # From this curvature on, the density is normal, and the nodes' squares underflow.


class Tail(NamedTuple):
    """The tail that leads away from the bulk."""

    is_lower: Array
    width: Array  # Its mass, divided by the density at its start.

    def below(self, density: Array) -> Array:
        return jnp.where(self.is_lower, density * self.width, 1 - density * self.width)

    def above(self, density: Array) -> Array:
        return Tail(~self.is_lower, self.width).below(density)


def far_above(a: Array) -> Array:
    """A value above which a standard Gamma(a) has no mass, and at which nothing overflows."""
    return jnp.clip(2 * a, 1e18, jnp.finfo(a.dtype).max)


def gamma_tail(a: Array, x: Array, excess: Array) -> Tail:
    """The tail of a standard Gamma(a) at `x`, where `excess` is `x - a`."""
    is_lower = excess < 1
    sign = jnp.where(is_lower, -1, 1).astype(x.dtype)
    return Tail(is_lower, _width(_gamma_bend, (x, sign), sign * excess, x, a))


def _gamma_bend(s: Array, x: Array, sign: Array) -> Array:
    return x * exp_remainder(sign * s)


def beta_tail(a: Array, b: Array, p: Array, q: Array, excess: Array) -> Tail:
    """The tail of Beta(a, b) at `p = 1 - q`, where `excess` is `(a + b) * p - a`."""
    is_lower = excess < q - p
    sign = jnp.where(is_lower, -1, 1).astype(p.dtype)
    shape, final_slope = (a + b, sign, p, q), jnp.where(is_lower, a, b)
    return Tail(is_lower, _width(_beta_bend, shape, sign * excess, (a + b) * p * q, final_slope))


def _beta_bend(s: Array, total: Array, sign: Array, p: Array, q: Array) -> Array:
    return total * jnp.log1p(q * exp_remainder(-sign * p * s) + p * exp_remainder(sign * q * s))


def _width(
    bend: Callable[..., Array], shape: tuple, slope: Array, curvature: Array, final_slope: Array
) -> Array:
    """The integral of `exp(-slope * s - bend(s, *shape))` over positive `s`.

    `bend` is proportional to `shape[0]`, and its second derivative at 0 is `curvature`.
    """
    # A sharp normal peak is widened, and the result narrowed again.
    narrow = lax.stop_gradient(jnp.sqrt(jnp.minimum(_SHARP / curvature, 1)))
    shape, slope = (shape[0] * narrow * narrow, *shape[1:]), slope * narrow
    unit = lax.stop_gradient(1 / (1 + jnp.abs(slope) + jnp.sqrt(curvature) * narrow))
    step, first = by_precision(unit, (0.2, -3.0), (0.08, -3.6))
    t = np.arange(first, 21, step)
    nodes = np.exp(t - np.exp(-t))
    rule = jnp.asarray(np.stack([nodes, nodes * (1 + np.exp(-t)) * step], 1), unit.dtype)

    def term(node: Array, unit: Array, slope: Array, final_slope: Array, *shape: Array) -> Array:
        s = unit * node[0]
        curved = jnp.minimum(s, _STRAIGHT)
        exponent = -slope * curved - bend(curved, *shape) - final_slope * (s - curved)
        return node[1] * jnp.exp(exponent)

    total = tuned(sum_in_a_loop, gpu=sum_in_few_passes, saves_inputs=True)
    # A flat line is made steeper for the rule, and the area that this loses is added exactly.
    flat = final_slope < _FLAT
    width = unit * total(term, rule, (unit, slope, jnp.where(flat, _FLAT, final_slope), *shape))
    end = masked(flat, jnp.full_like(unit, _STRAIGHT))
    height = jnp.exp(-slope * end - bend(end, *shape))
    lost = masked(flat, height * (safe_reciprocal(final_slope) - 1 / _FLAT))
    return narrow * (width + lost)
