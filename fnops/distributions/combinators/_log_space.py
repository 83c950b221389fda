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
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.corrected import with_precise_value
from fnops._special.exponentials import exp_remainder, min_exponent
from fnops._special.log_space import LogTails
from fnops._special.logistic import sigmoid, softplus
from fnops._special.logs import log_minus, log_quotient, safe_log
from fnops._special.series import by_precision
from fnops._special.stirling import lgamma_difference, log_minus_digamma, stirling_remainder
from fnops._special.tails import beta_log_tails, beta_tail, gamma_log_tails, gamma_tail
from fnops.bijectors import Bijector, Exp, Sigmoid
from fnops.distributions._distribution import Distribution, Shape
from fnops.distributions._family import Family, Partials, jitted_log_prob
from fnops.distributions._gamma_sampling import relative_log_gamma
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
    """The log or logit of a draw from `_family`, whose parameters and error messages it keeps."""

    _family: ClassVar[type[Family]]

    @classmethod
    def from_family(cls, family: Distribution) -> Self:
        return object.__new__(cls)._set(**vars(family))

    def log_prob(self, x: ArrayLike) -> Array:
        return jitted_log_prob(self, x)

    def _nan_if_invalid(self, value: Array) -> Array:
        return self._original()._nan_if_invalid(value)

    def _original(self) -> Family:
        return object.__new__(self._family)._set(**vars(self))


class _LogOfGamma(_InLogSpace):
    """The log of a gamma draw, times `_sign`.

    With `r = log(draw / mean)`, the log-density is a constant minus `a * (exp(r) - 1 - r)`.
    """

    concentration: Array

    _sign: ClassVar[int]

    def _rate(self) -> Array:
        raise NotImplementedError

    def _outside(self, x: Array) -> Array:
        return jnp.isinf(x) | (self._log_over_mean(x) > -min_exponent(x))

    def _log_density(self, x: Array) -> Array:
        a = self.concentration
        return jnp.log(a) - stirling_remainder(a) - a * exp_remainder(self._capped_log_over_mean(x))

    def _partials(self, x: Array) -> Partials:
        a, r = self.concentration, self._capped_log_over_mean(x)
        dlog = -a * jnp.expm1(r)
        drate = dlog * safe_reciprocal(self._rate())
        partials = {"x": self._sign * dlog, "concentration": r + log_minus_digamma(a)}
        return partials | {"rate": drate, "scale": drate}

    def _sample(self, key: Array, shape: Shape) -> Array:
        a = self.concentration
        return self._sign * (log_quotient(a, self._rate()) + relative_log_gamma(key, a, shape))

    def _cdf(self, x: Array) -> Array:
        a, r = self.concentration, jnp.minimum(self._log_over_mean(x), 40)
        tail, density = gamma_tail(a, a * jnp.exp(r), a * jnp.expm1(r)), jnp.exp(self._log_prob(x))
        return tail.cdf(density) if self._sign > 0 else tail.survival(density)

    def _tails(self, x: Array) -> LogTails:
        a, log_ratio = self.concentration, self._log_over_mean(x)
        r = jnp.minimum(log_ratio, 40)
        point = a * jnp.exp(r), safe_log(a) + log_ratio, a * jnp.expm1(r)
        tails = gamma_log_tails(a, *point, self._log_prob(x))
        return tails if self._sign > 0 else tails.mirrored()

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        a, b, r = self.concentration, other.concentration, other._log_over_mean(y)
        change = self._sign * (x - y) + log_quotient(self._rate(), other._rate())
        return [  # Two terms are for the value and the rate, and two for the concentration.
            -b * jnp.expm1(r) * jnp.expm1(change),
            -b * exp_remainder(change),
            (a - b) * (change + r),
            -lgamma_difference(a, b, a - b),
        ]

    def _capped_log_over_mean(self, x: Array) -> Array:
        return jnp.minimum(self._log_over_mean(x), -min_exponent(x))

    def _log_over_mean(self, x: Array) -> Array:
        """`r`. Near the mean its two terms cancel, so `log_minus` gives its value if it can."""
        a, rate, log = self.concentration, self._rate(), self._sign * x
        mean = lax.stop_gradient(a / rate)
        rough, is_representable = log - log_quotient(a, rate), is_positive(mean)
        precise = -log_minus(mean, lax.stop_gradient(log))
        return with_precise_value(*unify_varying((rough, precise, is_representable)))


class LogGamma(_LogOfGamma):
    rate: Array

    _family, _sign = Gamma, 1

    def _rate(self) -> Array:
        return self.rate


class LogInverseGamma(_LogOfGamma):
    scale: Array

    _family, _sign = InverseGamma, -1

    def _rate(self) -> Array:
        return self.scale


class LogOfLogNormal(_InLogSpace, Normal):
    _family = LogNormal


class LogitBeta(_InLogSpace):
    alpha: Array
    beta: Array

    _family = Beta

    def _log_prob(self, x: Array) -> Array:
        # Above 0 the parameters change places, so that the value is near 0 and not near 1.
        a, b = jnp.where(x < 0, self.alpha, self.beta), jnp.where(x < 0, self.beta, self.alpha)
        outside, t = jnp.isinf(x), jnp.where(x < 0, x, -x)
        clipped, excess = _split_at_floor(masked(~outside, t), a + b)
        log_det = -softplus(clipped) - softplus(-clipped)
        value = Beta(a, b)._log_prob(sigmoid(clipped)) + log_det + a * excess
        return jnp.where(outside, -jnp.inf, value)

    def _sample(self, key: Array, shape: Shape) -> Array:
        pair = Beta(self.alpha, self.beta)._as_pair(shape).concentration
        first, second = jnp.unstack(relative_log_gamma(key, pair, (*shape, 2)), axis=-1)
        return log_quotient(self.alpha, self.beta) + (first - second)

    def _cdf(self, x: Array) -> Array:
        a, b, p, q = self.alpha, self.beta, sigmoid(x), sigmoid(-x)
        return beta_tail(a, b, p, q, b * p - a * q).cdf(jnp.exp(self._log_prob(x)))

    def _tails(self, x: Array) -> LogTails:
        a, b, p, q, log_density = self.alpha, self.beta, sigmoid(x), sigmoid(-x), self._log_prob(x)
        point = (p, q), LogTails(-softplus(-x), -softplus(x)), b * p - a * q
        return beta_log_tails(a, b, *point, log_density, jnp.exp(log_density))


class LogDirichlet(_InLogSpace):
    concentration: Array

    _family = Dirichlet
    _parameter_ndims: ClassVar = {"concentration": 1}

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def _log_prob(self, x: Array) -> Array:
        a, outside = self.concentration, jnp.isinf(x)
        clipped, excess = _split_at_floor(
            jnp.minimum(masked(~outside, x), 1), a.sum(-1, keepdims=True)
        )
        value = self._original()._log_prob(jnp.exp(clipped)) + (clipped + a * excess).sum(-1)
        return jnp.where(outside.any(-1) | (value == -jnp.inf), -jnp.inf, value)

    def _sample(self, key: Array, shape: Shape) -> Array:
        a = self.concentration
        return jax.nn.log_softmax(safe_log(a) + relative_log_gamma(key, a, shape + a.shape[-1:]))


def in_log_space(d: Distribution) -> tuple[Distribution, Bijector] | None:
    """A distribution of unbounded values, and the link that takes them to those of `d`."""
    for cls in LogGamma, LogInverseGamma, LogDirichlet, LogOfLogNormal, LogitBeta:
        if type(d) is cls._family:
            return cls.from_family(d), Sigmoid() if cls is LogitBeta else Exp()
    return None


def is_flat_at_ends(d: Distribution) -> bool:
    """Whether the density is known to be finite and above 0 at the ends of the support."""
    return type(d) in (Exponential, HalfNormal, TruncatedNormal, Uniform)


def _split_at_floor(log: Array, total: Array) -> tuple[Array, Array]:
    """Splits `log` into `max(log, floor)` and the rest.

    Below the floor the density is a power of the value, to within rounding, so the log-density is
    linear in the rest. `total` is the sum of the concentrations.
    """
    floor = lax.stop_gradient(by_precision(log, -30, -50) - jnp.log1p(total))
    clipped = jnp.where(log < floor, floor, log)
    return clipped, log - clipped
