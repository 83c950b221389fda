"""Samplers that stay right in float32 at large parameters, where JAX's accept by rounding error."""

import itertools
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import any_across_vmap, masked
from fnops._sharding.varying import cast_varying, varying_axes
from fnops._special.logs import unit_deviance
from fnops._special.series import by_precision
from fnops._special.stirling import log_minus_digamma
from fnops._special.tails import gamma_tail
from fnops.distributions._distribution import Shape
from fnops.distributions._noise import normal, uniform

FEW = 10  # Below this mean, counts are drawn by inversion, and from it on by rejection.
MOST_TRIES = 64  # Valid parameters accept two proposals of three. Others must not loop for ever.


def positive(x: Array) -> Array:
    """A draw that should be positive and finite, kept from rounding to 0 or infinity."""
    return jnp.clip(x, jnp.finfo(x.dtype).tiny, jnp.finfo(x.dtype).max)


def scaled_exp(factor: Array, log: Array, *, power_tail: bool = False) -> Array:
    """`positive(factor * exp(log))`. A draw that leaves the dtype's range has derivative 0."""

    def product(factor: Array, log: Array) -> Array:
        root = jnp.exp(log / 2)  # The whole exponential may overflow where the product does not.
        return factor * root * root

    fixed, info = product(*lax.stop_gradient((factor, log))), jnp.finfo(log.dtype)
    held = (fixed < info.tiny) | (fixed > info.max)
    if power_tail:  # Far out, the derivative in the tail's exponent overflows before the draw does.
        held |= (log > 10) & (fixed > info.max / 2**20)
    return jnp.where(held, positive(fixed), product(factor, masked(~held, log)))


def spread(key: Array, x: Array, shape: Shape) -> Array:
    """`x` at full `shape`, typed as differing between shards wherever `key` does."""
    return cast_varying(jnp.broadcast_to(x, shape), varying_axes(jax.random.key_data(key)))


def relative_log_gamma(key: Array, a: Array, shape: Shape) -> Array:
    """`log(x / a)` for standard Gamma(a) draws `x`. It neither underflows nor loses digits."""
    a = spread(key, a, shape)
    return _reparameterized(a, _marsaglia_tsang(key, lax.stop_gradient(a)))


def by_inversion(key: Array, first: Array, growth: Callable[[int], Array]) -> Array:
    """Binomial or Poisson counts with a mean below `FEW`.

    `first` is the mass at 0, and `growth(k)` is `mass(k + 1) / mass(k)`. Each tail is summed from
    its own end, so that rare counts keep their rate.
    """
    level, steps = uniform(key, first.shape, first.dtype), range(by_precision(first, 40, 50))
    masses = list(itertools.accumulate(map(growth, steps), operator.mul, initial=first))
    lower = [total < level.below for total in itertools.accumulate(masses[:FEW])]
    upper = [total > level.above for total in itertools.accumulate(masses[:0:-1])]
    from_below, from_above = (sum(x.astype(jnp.int32) for x in passed) for passed in (lower, upper))
    return jnp.where(level.is_low, from_below, from_above)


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
        level = uniform(key, (2, *whole.shape), whole.dtype)
        (u, v), room = level.below, level.nearer[0]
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
        lambda state: any_across_vmap(state[2]) & (state[0] < MOST_TRIES), attempt, start
    )[1]


def _marsaglia_tsang(key: Array, a: Array) -> Array:
    """The method of ACM TOMS 26 (2000), with its test rearranged so that nothing large cancels."""
    key, boost_key = jax.random.split(key)
    offset = jnp.where(a < 1, 2 / 3, -1 / 3).astype(a.dtype)
    d = a + offset

    def propose(key: Array) -> tuple[Array, Array]:
        first, second = jax.random.split(key)
        z = normal(first, a.shape, a.dtype)
        t = z * lax.rsqrt(9 * d)
        bound = z * z / 6 - d * (3 * unit_deviance(1 + t, jnp.ones_like(t), t) + t * t * t)
        return t, (t <= -1) | (jnp.log(uniform(second, a.shape, a.dtype).below) > bound)

    value = jnp.log1p(offset / a) + 3 * jnp.log1p(_until_accepted(key, a, propose))
    return value + jnp.where(a < 1, uniform(boost_key, a.shape, a.dtype).log() / a, 0)


@custom_jvp
def _reparameterized(a: Array, draw: Array) -> Array:
    """`draw`, moving with `a` so that its quantile stays (Figurnov et al., arXiv:1805.08498)."""
    return draw


@_reparameterized.defjvp
def _reparameterized_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    a, draw = primals[0], _reparameterized(*primals)
    x, excess, one = a * jnp.exp(draw), a * jnp.expm1(draw), jnp.ones_like(a)
    tail, dtail = jax.jvp(lambda a, excess: gamma_tail(a, x, excess), (a, excess), (one, -one))
    growth = tail.width * (draw + log_minus_digamma(a)) + dtail.width
    return draw, tangents[0] * (jnp.where(tail.is_lower, -growth, growth) - 1 / a)
