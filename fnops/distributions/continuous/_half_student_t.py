"""The absolute value of Student's t."""

import math
from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import masked
from fnops._special.exact import no_reassociate
from fnops._special.log_space import LogTails
from fnops._special.logistic import softplus
from fnops._special.logs import log_quotient, safe_log
from fnops._special.stirling import lgamma_half_step, lgamma_step_difference
from fnops._special.tails import beta_tail
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions.continuous._log_scale import LogScale
from fnops.distributions.continuous._power_tails import log1p_square, squared_sine_cosine
from fnops.distributions.continuous._student_t import StudentT


class HalfStudentT(LogScale):
    """The absolute value of a draw from `StudentT(df, 0, scale)`.

    The mean is infinite up to a `df` of 1, and the variance up to 2.

    Examples:
        >>> print(f"{fnops.distributions.HalfStudentT(4.0, 2.5).mean():.4f}")
        2.5000
    """

    df: Array

    _requirements = "`df` and `scale` must be above 0"
    _scales_with_x = ("scale",)

    def __init__(self, df: ArrayLike, scale: ArrayLike) -> None:
        self._set_parameters(df=df, scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return half_student_t_log_prob(x, self.df, self.scale)

    def _log_density(self, x: Array) -> Array:
        return self._unfolded()._log_density(x) + math.log(2)

    def _partials(self, x: Array) -> Partials:
        return self._unfolded()._partials(x)

    def _unconstrained_log_density(self, u: Array) -> Array:
        df, log_square = self._unfolded()._finite_df(), 2 * (u - safe_log(self.scale))
        z = log_square - safe_log(df)
        is_normal = self.df == jnp.inf
        kernel = jnp.where(
            is_normal,
            log_square - jnp.exp(masked(is_normal, log_square)),
            safe_log(df) - softplus(-z) - df * softplus(z),
        )
        return kernel / 2 + (lgamma_half_step(df / 2) + math.log(2 / math.pi) / 2)

    def _valid(self) -> Array:
        return self._unfolded()._valid()

    def _bounds(self) -> tuple[float, None]:
        return 0.0, None

    def _sample(self, key: Array, shape: Shape) -> Array:
        return jnp.abs(self._unfolded()._sample(key, shape))

    def _mean(self) -> Array:
        return jnp.where(self.df > 1, self.scale * self._standard_mean(), jnp.inf)

    def _variance(self) -> Array:
        df = jnp.where(self.df > 2, self._unfolded()._finite_df(), 3)
        standard = df / (df - 2) - jnp.square(self._standard_mean())
        return jnp.where(self.df > 2, self.scale * self.scale * standard, jnp.inf)

    def _mode(self) -> float:
        return 0.0

    def _entropy(self) -> Array:
        return self._unfolded()._entropy() - math.log(2)

    def _cdf(self, x: Array) -> Array:
        return jnp.exp(self._tails(x).lower)

    def _tails(self, x: Array) -> LogTails:
        # `df / (df + (x / scale)**2)` has a beta distribution, and falls as `x` rises.
        df = self._unfolded()._finite_df()
        sin2, cos2, _ = squared_sine_cosine(x, self.scale * jnp.sqrt(df))
        tail = beta_tail(df / 2, jnp.full_like(df, 0.5), cos2, sin2, (cos2 - df * sin2) / 2)
        log_mass = (self._log_prob(x) + safe_log(x)) + safe_log(tail.width / 2)
        return LogTails.of_one(~tail.is_lower, log_mass)

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        df, old_df = self._unfolded()._finite_df(), other._unfolded()._finite_df()
        half_gap, width = no_reassociate(df - old_df) / 2, other.scale * jnp.sqrt(old_df)
        # These are the changes in the log of `w = (x / scale)**2 / df`, and relatively in `1 + w`.
        log_scale = log_quotient(self.scale, other.scale)
        log_change = 2 * (log_quotient(x, y) - log_scale) - log_quotient(df, old_df)
        change = squared_sine_cosine(y, width)[0] * jnp.expm1(log_change)
        is_small = (jnp.abs(log_change) < 1) & (jnp.abs(half_gap) < old_df / 4)
        return [
            lgamma_step_difference(df / 2, old_df / 2, half_gap, 0.5),
            -log_scale,
            -half_gap * log1p_square(y, width),
            jnp.where(is_small, -(df + 1) / 2 * jnp.log1p(change), jnp.nan),
        ]

    def _standard_mean(self) -> Array:
        """The mean at a scale of 1, where `df` is above 1."""
        df = jnp.where(self.df > 1, self._unfolded()._finite_df(), 2)
        return math.sqrt(2 / math.pi) * jnp.exp(lgamma_half_step(df / 2)) * (df / (df - 1))

    def _unfolded(self) -> StudentT:
        """The distribution of which this is the absolute value."""
        return StudentT(self.df, jnp.zeros((), self._dtype), self.scale)


@op()
def half_student_t_log_prob(x: ArrayLike, df: ArrayLike, scale: ArrayLike) -> Array:
    """`log(2)` plus the log-density of `StudentT(df, 0, scale)`, for `x` from 0.

    An infinite `df` gives the half-normal distribution.

    Examples:
        >>> value = fnops.distributions.half_student_t_log_prob(1.0, 3.0, 2.5)
        >>> print(f"{value:.4f}")
        -1.3280
    """
    return HalfStudentT._eval_log_prob(x, df=df, scale=scale)
