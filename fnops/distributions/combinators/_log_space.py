"""The logs or logits of draws that can be too close to 0 or 1 for a float to hold.

`Transformed` uses these in place of a family under `Inverse(Exp())` or `Inverse(Sigmoid())`.
"""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.values import is_positive, masked
from fnops._sharding.varying import unify_varying
from fnops._special.corrected import with_precise_value
from fnops._special.exponentials import exp_remainder, min_exponent
from fnops._special.logistic import sigmoid, softplus
from fnops._special.logs import log_minus, log_quotient
from fnops._special.quotients import safe_log, safe_reciprocal
from fnops._special.series import by_precision
from fnops._special.stirling import lgamma_difference, log_minus_digamma, stirling_remainder
from fnops._special.tails import beta_tail, gamma_tail
from fnops.bijectors._bijector import Bijector
from fnops.bijectors._positive import Exp
from fnops.bijectors._squashing import Sigmoid
from fnops.distributions._distribution import Distribution, Shape
from fnops.distributions._family import Family, Partials, evaluated
from fnops.distributions._sampling import relative_log_gamma
from fnops.distributions.continuous._beta import Beta
from fnops.distributions.continuous._exponential import Exponential
from fnops.distributions.continuous._gamma import Gamma
from fnops.distributions.continuous._half_normal import HalfNormal
from fnops.distributions.continuous._inverse_gamma import InverseGamma
from fnops.distributions.continuous._log_normal import LogNormal
from fnops.distributions.continuous._normal import Normal
from fnops.distributions.continuous._truncated_normal import TruncatedNormal
from fnops.distributions.continuous._uniform import Uniform
from fnops.distributions.multivariate._dirichlet import Dirichlet


class _InLogSpace(Family):
    """It has the parameters of the family `_of`, and that one's messages."""

    _of: ClassVar[type[Family]]

    @classmethod
    def of(cls, family: Distribution) -> Self:
        return object.__new__(cls)._set(**vars(family))

    def log_prob(self, x: ArrayLike) -> Array:
        return evaluated(self, x)

    def _checked(self, value: Array) -> Array:
        return self._plain()._checked(value)

    def _plain(self) -> Family:
        return object.__new__(self._of)._set(**vars(self))


class _LogOfGamma(_InLogSpace):
    """The log of a gamma draw, times `_sign`. `r` is the log of that draw over its mean."""

    concentration: Array

    _sign: ClassVar[int]

    def _rate(self) -> Array:
        raise NotImplementedError

    def _outside(self, x: Array) -> Array:
        return jnp.isinf(x) | (self._r(x) > -min_exponent(x))

    def _log_density(self, x: Array) -> Array:
        a = self.concentration
        return jnp.log(a) - stirling_remainder(a) - a * exp_remainder(self._capped_r(x))

    def _partials(self, x: Array) -> Partials:
        a, r = self.concentration, self._capped_r(x)
        by_log = -a * jnp.expm1(r)
        by_rate = by_log * safe_reciprocal(self._rate())
        slopes = {"x": self._sign * by_log, "concentration": r + log_minus_digamma(a)}
        return slopes | {"rate": by_rate, "scale": by_rate}

    def _sample(self, key: Array, shape: Shape) -> Array:
        a = self.concentration
        return self._sign * (log_quotient(a, self._rate()) + relative_log_gamma(key, a, shape))

    def _cdf(self, x: Array) -> Array:
        a, r = self.concentration, jnp.minimum(self._r(x), 40)
        tail, density = gamma_tail(a, a * jnp.exp(r), a * jnp.expm1(r)), jnp.exp(self._log_prob(x))
        return tail.below(density) if self._sign > 0 else tail.above(density)

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        a, b, r = self.concentration, other.concentration, other._r(y)
        change = self._sign * (x - y) + log_quotient(self._rate(), other._rate())
        return [  # The change of the value and the rate, then of the concentration.
            -b * jnp.expm1(r) * jnp.expm1(change),
            -b * exp_remainder(change),
            (a - b) * (change + r),
            -lgamma_difference(a, b, a - b),
        ]

    def _capped_r(self, x: Array) -> Array:
        return jnp.minimum(self._r(x), -min_exponent(x))

    def _r(self, x: Array) -> Array:
        a, rate, log = self.concentration, self._rate(), self._sign * x
        mean = lax.stop_gradient(a / rate)
        rough, fits = log - log_quotient(a, rate), is_positive(mean)
        return with_precise_value(
            *unify_varying((rough, -log_minus(mean, lax.stop_gradient(log)), fits))
        )


class LogGamma(_LogOfGamma):
    rate: Array

    _of, _sign = Gamma, 1

    def _rate(self) -> Array:
        return self.rate


class LogInverseGamma(_LogOfGamma):
    scale: Array

    _of, _sign = InverseGamma, -1

    def _rate(self) -> Array:
        return self.scale


class LogOfLogNormal(_InLogSpace, Normal):
    _of = LogNormal


class LogitBeta(_InLogSpace):
    alpha: Array
    beta: Array

    _of = Beta

    def _log_prob(self, x: Array) -> Array:
        # Above 0 the parameters change places, so that the value is near 0 and not near 1.
        a, b = jnp.where(x < 0, self.alpha, self.beta), jnp.where(x < 0, self.beta, self.alpha)
        outside, t = jnp.isinf(x), jnp.where(x < 0, x, -x)
        near, beyond = _within_range(masked(~outside, t), a + b)
        log_det = -softplus(near) - softplus(-near)
        value = Beta(a, b)._log_prob(sigmoid(near)) + log_det + a * beyond
        return jnp.where(outside, -jnp.inf, value)

    def _sample(self, key: Array, shape: Shape) -> Array:
        pair = Beta(self.alpha, self.beta)._as_pair(shape).concentration
        first, second = jnp.unstack(relative_log_gamma(key, pair, (*shape, 2)), axis=-1)
        return log_quotient(self.alpha, self.beta) + (first - second)

    def _cdf(self, x: Array) -> Array:
        a, b, p, q = self.alpha, self.beta, sigmoid(x), sigmoid(-x)
        return beta_tail(a, b, p, q, b * p - a * q).below(jnp.exp(self._log_prob(x)))


class LogDirichlet(_InLogSpace):
    concentration: Array

    _of = Dirichlet
    _own_axes: ClassVar = {"concentration": 1}

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def _log_prob(self, x: Array) -> Array:
        a, outside = self.concentration, jnp.isinf(x)
        near, beyond = _within_range(jnp.minimum(masked(~outside, x), 1), a.sum(-1, keepdims=True))
        value = self._plain()._log_prob(jnp.exp(near)) + (near + a * beyond).sum(-1)
        return jnp.where(outside.any(-1) | (value == -jnp.inf), -jnp.inf, value)

    def _sample(self, key: Array, shape: Shape) -> Array:
        a = self.concentration
        return jax.nn.log_softmax(safe_log(a) + relative_log_gamma(key, a, shape + a.shape[-1:]))


def in_log_space(d: Distribution) -> tuple[Distribution, Bijector] | None:
    """A distribution of unbounded values, and the link that takes them to those of `d`."""
    for kind in LogGamma, LogInverseGamma, LogDirichlet, LogOfLogNormal, LogitBeta:
        if type(d) is kind._of:
            return kind.of(d), Sigmoid() if kind is LogitBeta else Exp()
    return None


def is_flat_at_ends(d: Distribution) -> bool:
    """Whether the density is known to be finite and above 0 at the ends of the support."""
    return type(d) in (Exponential, HalfNormal, TruncatedNormal, Uniform)


def _within_range(log: Array, total: Array) -> tuple[Array, Array]:
    """`log` as two parts, where the density below the first is an exact power of the value."""
    least = lax.stop_gradient(by_precision(log, -30, -50) - jnp.log1p(total))
    near = jnp.where(log < least, least, log)
    return near, log - near
