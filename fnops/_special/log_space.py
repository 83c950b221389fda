"""Arithmetic on probabilities that are held as their logs. A log of -inf has derivatives 0."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.dtypes import widen
from fnops._core.values import masked
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.corrected import clip_probability
from fnops._special.logs import safe_log

LOG_HALF = -math.log(2)
_LOG_NEGLIGIBLE = -40.0  # Below the exponential of this, `1 - exp(-t)` is `t` in every dtype.


class LogTails(NamedTuple):
    """The logs of a probability and of 1 minus it, each precise when it is small."""

    lower: Array
    upper: Array

    @classmethod
    def of_probability(cls, p: Array) -> "LogTails":
        return cls(safe_log(p), log_complement(p))

    @classmethod
    def of_one(cls, is_lower: Array, log_tail: Array) -> "LogTails":
        """Both tails from one, which must not be so near 1 that it has lost the other's digits."""
        return cls(log_tail, log1mexp(log_tail)).swapped(~is_lower)

    @property
    def is_lower_half(self) -> Array:
        return self.lower < self.upper

    @property
    def smaller(self) -> Array:
        return jnp.where(self.is_lower_half, self.lower, self.upper)

    def from_smaller(self) -> "LogTails":
        """Recomputes the larger tail from the smaller."""
        return LogTails.of_one(self.is_lower_half, self.smaller)

    def mirrored(self) -> "LogTails":
        return LogTails(self.upper, self.lower)

    def swapped(self, where: Array) -> "LogTails":
        return self.mirrored().where(where, self)

    def where(self, condition: Array, otherwise: "LogTails") -> "LogTails":
        return LogTails(*(jnp.where(condition, a, b) for a, b in zip(self, otherwise, strict=True)))


def limits_like(tails: LogTails, is_zero: Array) -> LogTails:
    """The tails of a probability of 0 or else 1. They keep the NaNs of `tails`."""
    return LogTails.of_one(is_zero, jnp.where(jnp.isnan(tails.lower), tails.lower, -jnp.inf))


def tails_of_cdf(cdf: ArrayLike) -> LogTails:
    """The logs of a CDF that rounding may have taken below 0 or above 1."""
    return LogTails.of_probability(clip_probability(widen(jnp.asarray(cdf))))


@custom_jvp
def log_complement(p: Array) -> Array:
    """`log(1 - p)`."""
    return jnp.log1p(-jnp.minimum(p, 1))


log_complement.defjvps(lambda dp, _, p: -dp * safe_reciprocal(1 - p))


@custom_jvp
def complement_of_log(x: Array) -> Array:
    """`1 - exp(x)`. JAX's derivative of `expm1` is the result plus 1, which cancels."""
    return -jnp.expm1(x)


complement_of_log.defjvps(lambda dx, _, x: -dx * jnp.exp(x))


@custom_jvp
def log1mexp(x: Array) -> Array:
    """`log(1 - exp(x))` (Mächler, 2012). An `x` that rounding took above 0 counts as 0."""
    x = jnp.minimum(x, 0)
    return jnp.where(x > LOG_HALF, jnp.log(-jnp.expm1(x)), jnp.log1p(-jnp.exp(x)))


log1mexp.defjvps(lambda dx, _, x: dx * (jnp.exp(x) * safe_reciprocal(jnp.expm1(x))))


def tails_of_hazard(hazard: Array, log_hazard: Array) -> LogTails:
    """The tails where the survival is `exp(-hazard)`. The log serves where `hazard` underflows."""
    is_tiny = log_hazard < _LOG_NEGLIGIBLE
    return LogTails(jnp.where(is_tiny, log_hazard, log1mexp(-masked(~is_tiny, hazard))), -hazard)


def log_of_hazard(tails: LogTails) -> Array:
    """`log(-tails.upper)`, also where that tail has rounded to 0."""
    return jnp.where(tails.lower < _LOG_NEGLIGIBLE, tails.lower, safe_log(-tails.upper))


def log_add(a: Array, b: Array) -> Array:
    """`log(exp(a) + exp(b))`."""
    larger, smaller = jnp.where(a > b, a, b), jnp.where(a > b, b, a)
    return larger + jnp.log1p(jnp.exp(log_divide(smaller, larger)))


def log_divide(a: Array, b: Array) -> Array:
    """`a - b`, and -inf where `a` is, even if `b` is too."""
    is_zero = a == -jnp.inf
    return jnp.where(is_zero, -jnp.inf, a - masked(~is_zero, b))
