"""The two methods that draw Poisson and binomial counts: inversion and transformed rejection.

JAX's own samplers are wrong in float32 at a large mean, where rounding errors decide which
proposals they accept.
"""

import itertools
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from fnops._special.series import by_precision
from fnops.distributions._noise import uniform
from fnops.distributions._parameters import MAX_INT32
from fnops.distributions._rejection import rejection_sample

SMALL_MEAN = 10  # Counts are drawn by inversion below this mean, and otherwise by rejection.


class Inversion(NamedTuple):
    """Inverts the CDF of counts whose mean is below `SMALL_MEAN`."""

    mass_at_zero: Array
    mass_ratio: Callable[[int], Array]  # From `k` to `mass(k + 1) / mass(k)`.

    def sample(self, key: Array) -> Array:
        first = self.mass_at_zero
        u = uniform(key, first.shape, first.dtype)
        ratios = map(self.mass_ratio, range(by_precision(first, 40, 50)))
        masses = list(itertools.accumulate(ratios, operator.mul, initial=first))
        # Each tail is summed from its own end, so that rare counts keep their probability.
        lower = [cdf < u.value for cdf in itertools.accumulate(masses[:SMALL_MEAN])]
        upper = [tail > u.complement for tail in itertools.accumulate(masses[:0:-1])]
        from_below, from_above = (sum(x.astype(jnp.int32) for x in xs) for xs in (lower, upper))
        return jnp.where(u.is_lower_half, from_below, from_above)


class TransformedRejection(NamedTuple):
    """Hörmann's transformed rejection, for counts whose mean is at least `SMALL_MEAN`.

    `a` and `b` shape the hat function, as in Insurance Math. Econom. 12 (1993) for the Poisson, and
    J. Stat. Comput. Simul. 46 (1993) for the binomial.
    """

    centre: Array
    a: Array
    b: Array
    log_height: Array
    log_mass: Callable[[Array], Array]

    def sample(self, key: Array) -> Array:
        return self._to_count(rejection_sample(key, self.centre, self._propose))

    def attempt(self, key: Array, tries: Array) -> tuple[Array, Array]:
        """The proposal that `sample` makes after `tries` rejections, and whether it is rejected."""
        offset, rejected = self._propose(jax.random.fold_in(key, tries))
        return self._to_count(offset), rejected

    def _propose(self, key: Array) -> tuple[Array, Array]:
        """A proposal's offset from `floor(centre)`, and whether it is rejected."""
        base, a, b = jnp.floor(self.centre), self.a, self.b
        pair = uniform(key, (2, *base.shape), base.dtype)
        (u, v), u_tail = pair.value, pair.tail[0]
        offset = jnp.floor((2 * a / u_tail + b) * (u - 0.5) + (self.centre - base))
        log_hat = self.log_height - jnp.log(a / (u_tail * u_tail) + b)
        return offset, jnp.log(v) + log_hat > self.log_mass(base + offset)

    def _to_count(self, offset: Array) -> Array:
        base = jnp.floor(self.centre)
        count = base.astype(jnp.int32) + offset.astype(jnp.int32)  # Floats skip counts from 2**24.
        return jnp.where(jnp.maximum(base, base + offset) < 2.0**31, count, MAX_INT32)
