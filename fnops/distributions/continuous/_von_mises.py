"""The von Mises distribution."""

import math
from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._special.angles import angle_between
from fnops._special.bessel import bessel_ratio_complement, log_i0e, log_i0e_difference
from fnops._special.exact import double_difference
from fnops.constraints import Constraint
from fnops.constraints._scalars import Bounded, Interval
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Partials
from fnops.distributions.continuous._von_mises_sampling import centred_von_mises, versine


class VonMises(Family):
    """Angles in radians, which gather around `loc`. A `concentration` of 0 makes them uniform.

    Draws lie from -pi to pi, but `log_prob` is periodic and takes any angle. The mean and the
    variance, `1 - E[cos(x - loc)]`, are the circular ones. A draw jumps where it crosses pi, so its
    gradient is unbiased for periodic functions of it.

    Examples:
        >>> print(f"{fnops.distributions.VonMises(4.0, 2.0).mean():.4f}")
        -2.2832
    """

    loc: Array
    concentration: Array

    _requirements = "`loc` must be finite, and `concentration` finite and at least 0"

    def __init__(self, loc: ArrayLike, concentration: ArrayLike) -> None:
        self._set_parameters(loc=loc, concentration=concentration)

    def log_prob(self, x: ArrayLike) -> Array:
        return von_mises_log_prob(x, self.loc, self.concentration)

    def _log_density(self, x: Array) -> Array:
        # `kappa` is taken off both `kappa * cos(x - loc)` and `log(I0(kappa))`.
        return -self.concentration * versine(angle_between(x, self.loc)) - self._log_normalizer()

    def _partials(self, x: Array) -> Partials:
        angle = angle_between(x, self.loc)
        dloc = self.concentration * jnp.sin(angle)
        return {"x": -dloc, "loc": dloc, "concentration": self._variance() - versine(angle)}

    def _valid(self) -> Array:
        return jnp.isfinite(self.loc) & (self.concentration >= 0) & (self.concentration < jnp.inf)

    def _support_constraint(self) -> Constraint:
        return Circle()

    def _sample(self, key: Array, shape: Shape) -> Array:
        return angle_between(self.loc, centred_von_mises(key, self.concentration, shape))

    def _mean(self) -> Array:
        return angle_between(self.loc, jnp.zeros_like(self.loc))

    def _variance(self) -> Array:
        return bessel_ratio_complement(self.concentration)

    def _mode(self) -> Array:
        return self._mean()

    def _entropy(self) -> Array:
        return self.concentration * self._variance() + self._log_normalizer()

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        angle, turn = angle_between(y, other.loc), double_difference(x, self.loc, y, other.loc)
        rise = 2 * jnp.sin(turn / 2) * jnp.sin(angle + turn / 2)  # That of the versine.
        return [
            jnp.where(jnp.abs(turn) < 1, -self.concentration * rise, jnp.nan),
            (other.concentration - self.concentration) * versine(angle),
            log_i0e_difference(other.concentration, self.concentration),
        ]

    def _kl(self, other: Self) -> Array:
        ours, theirs, variance = self.concentration, other.concentration, self._variance()
        from_loc = theirs * (1 - variance) * versine(angle_between(self.loc, other.loc))
        return (log_i0e_difference(theirs, ours) + (theirs - ours) * variance) + from_loc

    def _log_normalizer(self) -> Array:
        return log_i0e(self.concentration) + math.log(math.tau)


@op()
def von_mises_log_prob(x: ArrayLike, loc: ArrayLike, concentration: ArrayLike) -> Array:
    """`concentration * cos(x - loc) - log(2 pi * I0(concentration))`, for any finite angle `x`.

    `I0` is the modified Bessel function of order 0.

    Examples:
        >>> value = fnops.distributions.von_mises_log_prob(1e-3, 0.0, 1e6)
        >>> print(f"{value:.4f}")
        5.4888
    """
    return VonMises._eval_log_prob(x, loc=loc, concentration=concentration)


class Circle(Interval):
    """One turn. Data may lie beyond it, since they stand for the same angles."""

    def __init__(self) -> None:
        Bounded.__init__(self, -math.pi, math.pi)

    def _rules_out(self, x: Array) -> Array:
        return ~jnp.isfinite(x)
