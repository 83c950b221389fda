"""Tails of the gamma and beta distributions, by quadrature.

JAX's `gammainc` and `betainc` subtract large `lgamma` terms, and `betainc` has no derivative in its
parameters. Here a tail is the density of `log(x)` or `logit(x)`, which the caller knows precisely,
times the integral of its decay from that point outwards. The integral takes the trapezoidal rule
after the substitution `s = exp(t - exp(-t))` of Takahasi and Mori (Publ. RIMS 9, 1974).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._tuning.choice import tuned
from fnops._tuning.hints import recomputed
from fnops.numerics._exponentials import exp_remainder
from fnops.numerics._series import by_precision

_STRAIGHT = 40.0  # This far out, the log-density is a straight line or has no mass left.


class Tail(NamedTuple):
    """The tail that leads away from the bulk."""

    is_lower: Array
    width: Array  # Its mass, divided by the density at its start.

    def below(self, density: Array) -> Array:
        return jnp.where(self.is_lower, density * self.width, 1 - density * self.width)

    def above(self, density: Array) -> Array:
        return Tail(~self.is_lower, self.width).below(density)


def gamma_tail(a: Array, x: Array, excess: Array) -> Tail:
    """The tail of a standard Gamma(a) at `x`, where `excess` is `x - a`."""
    is_lower = excess < 1
    sign = jnp.where(is_lower, -1, 1).astype(x.dtype)
    return Tail(is_lower, _width(lambda s: x * exp_remainder(sign * s), sign * excess, x, a))


def beta_tail(a: Array, b: Array, p: Array, q: Array, excess: Array) -> Tail:
    """The tail of Beta(a, b) at `p = 1 - q`, where `excess` is `(a + b) * p - a`."""
    is_lower = excess < q - p
    sign = jnp.where(is_lower, -1, 1).astype(p.dtype)

    def bend(s: Array) -> Array:
        terms = q * exp_remainder(-sign * p * s) + p * exp_remainder(sign * q * s)
        return (a + b) * jnp.log1p(terms)

    final_slope = jnp.where(is_lower, a, b)
    return Tail(is_lower, _width(bend, sign * excess, (a + b) * p * q, final_slope))


def _width(
    bend: Callable[[Array], Array], slope: Array, curvature: Array, final_slope: Array
) -> Array:
    """The integral of `exp(-slope * s - bend(s))` over positive `s`."""
    unit = lax.stop_gradient(1 / (1 + jnp.abs(slope) + jnp.sqrt(curvature)))
    step, first = by_precision(unit, (0.2, -3.0), (0.08, -3.6))
    t = np.arange(first, 21, step)
    nodes = np.exp(t - np.exp(-t))
    rule = jnp.asarray(np.stack([nodes, nodes * (1 + np.exp(-t)) * step], 1), unit.dtype)

    @recomputed
    def term(node: Array) -> Array:
        s = unit * node[0]
        curved = jnp.minimum(s, _STRAIGHT)
        return node[1] * jnp.exp(-slope * curved - bend(curved) - final_slope * (s - curved))

    def in_a_loop(unroll: int) -> Array:
        start = jnp.zeros_like(unit + final_slope)
        return lax.scan(lambda total, node: (total + term(node), None), start, rule)[0]

    def at_once() -> Array:
        return jax.checkpoint(lambda: jax.vmap(term, out_axes=-1)(rule).sum(-1))()

    return unit * tuned(lambda: in_a_loop(1), gpu=at_once)()
