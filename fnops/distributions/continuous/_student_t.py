"""Student's t distribution."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_above_zero, masked
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.log_space import LOG_HALF, LogTails
from fnops._special.logs import log_quotient, safe_log, unit_deviance
from fnops._special.series import by_precision
from fnops._special.stirling import lgamma_half_step, log_minus_digamma
from fnops._special.tails import Tail, beta_tail
from fnops._tuning.hints import keep_fused
from fnops.distributions._cpu import divide
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._gamma_sampling import relative_log_gamma, scaled_exp
from fnops.distributions._noise import normal
from fnops.distributions.continuous._location_scale import LocationScale
from fnops.distributions.continuous._normal import LOG_SQRT_2PI
from fnops.distributions.continuous._power_tails import log1p_square, squared_sine_cosine


class StudentT(LocationScale):
    """Student's t with `df` degrees of freedom, shifted by `loc` and stretched by `scale`.

    Examples:
        >>> print(fnops.distributions.StudentT(4.0, 0.0, 1.0).variance())
        2.0
    """

    df: Array

    _requirements = "`loc` must be finite, and `df` and `scale` above 0"

    def __init__(self, df: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> None:
        self._set_parameters(df=df, loc=loc, scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return student_t_log_prob(x, self.df, self.loc, self.scale)

    def _log_density(self, x: Array) -> Array:
        df, offset = self._finite_df(), x - self.loc
        z = divide(offset, self.scale)
        log_base = log1p_square(offset, self.scale * keep_fused(jnp.sqrt(df)))  # log(1 + z**2 / df)
        nll = jnp.where(self.df == jnp.inf, 0.5 * z * z, (df + 1) / 2 * log_base)
        return (lgamma_half_step(df / 2) - jnp.log(self.scale) - LOG_SQRT_2PI) - nll

    def _partials(self, x: Array) -> Partials:
        df, offset, inverse = self._finite_df(), x - self.loc, safe_reciprocal(self.scale)
        width = self.scale * jnp.sqrt(df)
        sin2, cos2, sin_cos = squared_sine_cosine(offset, width)
        dloc = (df + 1) * sin_cos * safe_reciprocal(width)
        # `log_term` is `log(1 + u**2) - sin2`, for `u = offset / width`. Far from `loc`, `cos2`
        # underflows, so there the logarithm comes from `log(u)`.
        is_far = sin2 > 0.5
        log_u = log_quotient(jnp.where(is_far, jnp.abs(offset), width), width)
        log_term = jnp.where(
            is_far,
            2 * log_u - jnp.log(jnp.where(is_far, sin2, 1)) - sin2,
            unit_deviance(jnp.where(is_far, 1, cos2), jnp.ones_like(cos2), -masked(~is_far, sin2)),
        )
        _, dconstant = jax.jvp(lgamma_half_step, (df / 2,), (jnp.ones_like(df),))
        return {
            "x": -dloc,
            "loc": dloc,
            "scale": (df * sin2 - cos2) * inverse,
            "df": (dconstant + sin2 * safe_reciprocal(df) - log_term) / 2,
        }

    def _valid(self) -> Array:
        return super()._valid() & is_above_zero(self.df)

    def _sample(self, key: Array, shape: Shape) -> Array:
        normal_key, gamma_key = jax.random.split(key)
        z = normal(normal_key, shape, self._dtype)
        log_factor = relative_log_gamma(gamma_key, self._finite_df() / 2, shape) / -2
        magnitude = scaled_exp(self.scale * jnp.abs(z), log_factor, power_tail=True)
        draw = self.loc + jnp.sign(z) * magnitude
        return jnp.clip(draw, jnp.finfo(self._dtype).min, jnp.finfo(self._dtype).max)

    def _mean(self) -> Array:
        return jnp.where(self.df > 1, self.loc, jnp.nan)

    def _variance(self) -> Array:
        df = jnp.where(self.df > 2, self._finite_df(), 3)
        finite = self.scale * self.scale * (df / (df - 2))
        return jnp.where(self.df > 2, finite, jnp.where(self.df > 1, jnp.inf, jnp.nan))

    def _entropy(self) -> Array:
        half = self._finite_df() / 2
        gap = jnp.log1p(0.5 / half) + (log_minus_digamma(half) - log_minus_digamma(half + 0.5))
        return (half + 0.5) * gap - lgamma_half_step(half) + safe_log(self.scale) + LOG_SQRT_2PI

    def _cdf(self, x: Array) -> Array:
        offset = x - self.loc
        tail = self._beta_tail(offset)
        # Far from `loc`, the density underflows long before its product with the offset does.
        unit = lax.stop_gradient(jnp.maximum(jnp.abs(offset), jnp.minimum(self.scale, 1e30)))
        mass = offset / unit * jnp.exp(self._log_prob(x) + jnp.log(unit)) * tail.width / 2
        return jnp.where(tail.is_lower, (offset > 0).astype(x.dtype) - mass, 0.5 + mass)

    def _tails(self, x: Array) -> LogTails:
        is_lower = x < self.loc
        distance = jnp.where(is_lower, self.loc - x, x - self.loc)
        tail, log_density = self._beta_tail(distance), self._log_prob(x)
        far = log_density + safe_log(distance) + safe_log(tail.width) + LOG_HALF
        central = masked(~tail.is_lower, distance) * jnp.exp(log_density) * tail.width
        log_tail = jnp.where(tail.is_lower, far, jnp.log1p(-central) + LOG_HALF)
        return LogTails.of_one(is_lower, jnp.where(distance == jnp.inf, -jnp.inf, log_tail))

    def _beta_tail(self, offset: Array) -> Tail:
        """The tail of `df / (df + z**2)`, which follows Beta(df / 2, 1 / 2)."""
        df = self._finite_df()
        sin2, cos2, _ = squared_sine_cosine(offset, self.scale * jnp.sqrt(df))
        return beta_tail(df / 2, jnp.full_like(df, 0.5), cos2, sin2, (cos2 - df * sin2) / 2)

    def _finite_df(self) -> Array:
        """`df`, capped where the distribution is normal to the dtype's precision."""
        return jnp.minimum(self.df, by_precision(self.df, 1e18, 1e60))


@op()
def student_t_log_prob(x: ArrayLike, df: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> Array:
    """`-(df + 1) / 2 * log(1 + z**2 / df) - log(scale * sqrt(df) * beta(df / 2, 1 / 2))`.

    Here `z = (x - loc) / scale`. An infinite `df` gives the normal distribution.

    Examples:
        >>> value = fnops.distributions.student_t_log_prob(1.0, 1e8, 0.0, 1.0)
        >>> print(f"{value:.4f}")
        -1.4189
    """
    return StudentT._eval_log_prob(x, df=df, loc=loc, scale=scale)
