"""Student's t distribution."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_above_zero, masked
from fnops._special.logs import log_quotient, unit_deviance
from fnops._special.quotients import safe_log, safe_reciprocal
from fnops._special.series import by_precision
from fnops._special.stirling import lgamma_half_step, log_minus_digamma
from fnops._special.tails import beta_tail
from fnops._tuning.hints import keep_fused
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Partials
from fnops.distributions._noise import normal
from fnops.distributions._sampling import relative_log_gamma, scaled_exp
from fnops.distributions.continuous._location_scale import LocationScale
from fnops.distributions.continuous._normal import LOG_ROOT_2PI
from fnops.distributions.continuous._power_tails import log1p_square, shares


@op()
def student_t_log_prob(x: ArrayLike, df: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> Array:
    """`-(df + 1) / 2 * log(1 + z**2 / df) - log(scale * sqrt(df) * beta(df / 2, 1 / 2))`.

    Here `z = (x - loc) / scale`. An infinite `df` gives the normal distribution.

    Examples:
        >>> value = fnops.distributions.student_t_log_prob(1.0, 1e8, 0.0, 1.0)
        >>> print(f"{value:.4f}")
        -1.4189
    """
    return StudentT._evaluate(x, df=df, loc=loc, scale=scale)


class StudentT(LocationScale):
    """Student's t with `df` degrees of freedom, shifted by `loc` and stretched by `scale`.

    Examples:
        >>> print(fnops.distributions.StudentT(4.0, 0.0, 1.0).variance())
        2.0
    """

    df: Array

    _needs = "`loc` must be finite, and `df` and `scale` above 0"

    def __init__(self, df: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> None:
        self._keep(df=df, loc=loc, scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return student_t_log_prob(x, self.df, self.loc, self.scale)

    def _valid(self) -> Array:
        return super()._valid() & is_above_zero(self.df)

    def _log_density(self, x: Array) -> Array:
        df, offset = self._finite_df(), x - self.loc
        z = keep_fused(offset / self.scale)
        decay = log1p_square(offset, self.scale * keep_fused(jnp.sqrt(df)))
        decay = jnp.where(self.df == jnp.inf, 0.5 * z * z, (df + 1) / 2 * decay)
        return (lgamma_half_step(df / 2) - jnp.log(self.scale) - LOG_ROOT_2PI) - decay

    def _partials(self, x: Array) -> Partials:
        df, offset, inverse = self._finite_df(), x - self.loc, safe_reciprocal(self.scale)
        width = self.scale * jnp.sqrt(df)
        outer, inner, pull = shares(offset, width)
        by_loc = (df + 1) * pull * safe_reciprocal(width)
        # log(1 + u**2) - outer. Far out `inner` underflows, so there it is taken by its root.
        far = outer > 0.5
        log_u = log_quotient(jnp.where(far, jnp.abs(offset), width), width)
        bend = jnp.where(
            far,
            2 * log_u - jnp.log(jnp.where(far, outer, 1)) - outer,
            unit_deviance(jnp.where(far, 1, inner), jnp.ones_like(inner), -masked(~far, outer)),
        )
        _, by_half = jax.jvp(lgamma_half_step, (df / 2,), (jnp.ones_like(df),))
        return {
            "x": -by_loc,
            "loc": by_loc,
            "scale": (df * outer - inner) * inverse,
            "df": (by_half + outer * safe_reciprocal(df) - bend) / 2,
        }

    def _sample(self, key: Array, shape: Shape) -> Array:
        first, second = jax.random.split(key)
        z = normal(first, shape, self._dtype)
        log_stretch = relative_log_gamma(second, self._finite_df() / 2, shape) / -2
        size = scaled_exp(self.scale * jnp.abs(z), log_stretch, power_tail=True)
        draw = self.loc + jnp.sign(z) * size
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
        return (half + 0.5) * gap - lgamma_half_step(half) + safe_log(self.scale) + LOG_ROOT_2PI

    def _cdf(self, x: Array) -> Array:
        df, offset = self._finite_df(), x - self.loc
        outer, inner, _ = shares(offset, self.scale * jnp.sqrt(df))
        half = jnp.full_like(df, 0.5)
        tail = beta_tail(df / 2, half, inner, outer, (inner - df * outer) / 2)
        # Far out, the density underflows long before its product with the offset does.
        reach = lax.stop_gradient(jnp.maximum(jnp.abs(offset), jnp.minimum(self.scale, 1e30)))
        mass = offset / reach * jnp.exp(self._log_prob(x) + jnp.log(reach)) * tail.width / 2
        return jnp.where(tail.is_lower, (offset > 0).astype(x.dtype) - mass, 0.5 + mass)

    def _finite_df(self) -> Array:
        """`df`, up to where it no longer makes a difference."""
        return jnp.minimum(self.df, by_precision(self.df, 1e18, 1e60))
