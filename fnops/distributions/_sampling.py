"""Samplers that stay right in float32 at large parameters, where JAX's accept by rounding error."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from fnops._core.collectives import varying, varying_axes
from fnops._core.rules import custom_jvp
from fnops._core.values import any_at_all
from fnops.distributions._distribution import Shape
from fnops.numerics._logs import deficit
from fnops.numerics._series import by_precision
from fnops.numerics._stirling import digamma_gap
from fnops.numerics._tails import gamma_tail

FEW = 10  # Below this mean, counts are drawn by inversion, and from it on by rejection.
MOST_TRIES = 64  # Valid parameters accept two proposals of three. Others must not loop for ever.


def open_uniform(key: Array, shape: Shape, dtype: DTypeLike) -> Array:
    """Uniform draws that are neither 0 nor 1."""
    return jax.random.uniform(key, shape, dtype) + jnp.finfo(dtype).eps / 2


def positive(x: Array) -> Array:
    """A draw that should be positive and finite, kept from rounding to 0 or infinity."""
    return jnp.clip(x, jnp.finfo(x.dtype).tiny, jnp.finfo(x.dtype).max)


def spread(key: Array, x: Array, shape: Shape) -> Array:
    """`x` at full `shape`, typed as differing between shards wherever `key` does."""
    return varying(jnp.broadcast_to(x, shape), varying_axes(jax.random.key_data(key)))


def relative_log_gamma(key: Array, a: Array, shape: Shape) -> Array:
    """`log(x / a)` for standard Gamma(a) draws `x`. It neither underflows nor loses digits."""
    a = spread(key, a, shape)
    return _reparameterized(a, _marsaglia_tsang(key, lax.stop_gradient(a)))


def by_inversion(
    key: Array, first: Array, growth: Callable[[Array], Array], *, unrolled: bool = False
) -> Array:
    """Counts with a mean below `FEW`, from the mass at 0 and `mass(k + 1) / mass(k)`.

    `unrolled` takes every step that a binomial or Poisson count can need, and so has no loop.
    """
    target, negligible = open_uniform(key, first.shape, first.dtype), jnp.finfo(first.dtype).eps

    def step(state: tuple, k: Array) -> tuple:
        count, mass, total, going = state
        mass = mass * growth(k)
        going &= (total < target) & (mass > negligible / 100)
        return count + going.astype(count.dtype), mass, total + mass, going

    state = jnp.zeros_like(first), first, first, first < target
    if unrolled:
        steps = np.arange(by_precision(first, 36, 50), dtype=first.dtype)
        state = functools.reduce(step, steps, state)
    else:
        state = lax.while_loop(lambda s: any_at_all(s[-1]), lambda s: step(s, s[0]), state)
    return state[0].astype(jnp.int32)


class Hat(NamedTuple):
    """The hat function of Hörmann's transformed rejection, with his `a` and `b`.

    See Insurance Math. Econom. 12 (1993) for the Poisson, and J. Stat. Comput. Simul. 46 (1993)
    for the binomial.
    """

    centre: Array
    a: Array
    b: Array
    log_height: Array
    log_mass: Callable[[Array], Array]

    def draw(self, key: Array) -> Array:
        return self._count(_until_accepted(key, self.centre, self._propose))

    def attempt(self, key: Array, tries: Array) -> tuple[Array, Array]:
        """The proposal of `draw` after so many tries, and whether it is rejected."""
        offset, rejected = self._propose(jax.random.fold_in(key, tries))
        return self._count(offset), rejected

    def _propose(self, key: Array) -> tuple[Array, Array]:
        whole, a, b = jnp.floor(self.centre), self.a, self.b
        u, v = open_uniform(key, (2, *whole.shape), whole.dtype)
        room = jnp.minimum(u, 1 - u)
        offset = jnp.floor((2 * a / room + b) * (u - 0.5) + (self.centre - whole))
        log_hat = self.log_height - jnp.log(a / (room * room) + b)
        return offset, jnp.log(v) + log_hat > self.log_mass(whole + offset)

    def _count(self, offset: Array) -> Array:
        whole = jnp.floor(self.centre)
        exact = whole.astype(jnp.int32) + offset.astype(jnp.int32)  # Floats skip counts from 2**24.
        return jnp.where(jnp.maximum(whole, whole + offset) < 2.0**31, exact, 2**31 - 1)


def _until_accepted(key: Array, like: Array, propose: Callable) -> Array:
    """The first draw per entry that `propose` does not reject."""

    def attempt(state: tuple) -> tuple:
        tries, value, pending = state
        proposal, rejected = propose(jax.random.fold_in(key, tries))
        return tries + 1, jnp.where(pending, proposal, value), pending & rejected

    start = jnp.int32(0), jnp.zeros_like(like), jnp.ones_like(like, bool)
    return lax.while_loop(
        lambda state: any_at_all(state[2]) & (state[0] < MOST_TRIES), attempt, start
    )[1]


def _marsaglia_tsang(key: Array, a: Array) -> Array:
    """The method of ACM TOMS 26 (2000), with its test rearranged so that nothing large cancels."""
    key, boost_key = jax.random.split(key)
    offset = jnp.where(a < 1, 2 / 3, -1 / 3).astype(a.dtype)
    d = a + offset

    def propose(key: Array) -> tuple[Array, Array]:
        first, second = jax.random.split(key)
        z = jax.random.normal(first, a.shape, a.dtype)
        t = z * lax.rsqrt(9 * d)
        bound = z * z / 6 - d * (3 * deficit(1 + t, jnp.ones_like(t), t) + t * t * t)
        return t, (t <= -1) | (jnp.log(open_uniform(second, a.shape, a.dtype)) > bound)

    value = jnp.log1p(offset / a) + 3 * jnp.log1p(_until_accepted(key, a, propose))
    return value + jnp.where(a < 1, jnp.log(open_uniform(boost_key, a.shape, a.dtype)) / a, 0)


@custom_jvp
def _reparameterized(a: Array, draw: Array) -> Array:
    """`draw`, moving with `a` so that its quantile stays (Figurnov et al., arXiv:1805.08498)."""
    return draw


@_reparameterized.defjvp
def _reparameterized_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    a, draw = primals[0], _reparameterized(*primals)
    x, excess, one = a * jnp.exp(draw), a * jnp.expm1(draw), jnp.ones_like(a)
    tail, dtail = jax.jvp(lambda a, excess: gamma_tail(a, x, excess), (a, excess), (one, -one))
    growth = tail.width * (draw + digamma_gap(a)) + dtail.width
    return draw, tangents[0] * (jnp.where(tail.is_lower, -growth, growth) - 1 / a)
