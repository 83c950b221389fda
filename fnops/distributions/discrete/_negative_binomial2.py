"""The negative binomial distribution, given by its mean."""

from collections.abc import Mapping
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.dtypes import parameter
from fnops._core.op import op
from fnops._core.shapes import broadcast_shape
from fnops._core.values import is_above_zero, masked, nan_unless
from fnops._special.arithmetic import fraction, safe_reciprocal
from fnops._special.exact import no_reassociate, product_difference
from fnops._special.log_space import LogTails
from fnops._special.logs import (
    deviance,
    is_zero,
    log_and_deviance,
    log_quotient,
    safe_log,
    unit_deviance,
)
from fnops._special.rising import digamma_step_remainder, log_multiset_remainder
from fnops._special.series import by_precision
from fnops._special.stirling import lgamma_difference, log_minus_digamma
from fnops._special.tails import beta_log_tails, beta_tail
from fnops.distributions._cpu import divide
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Partials
from fnops.distributions._gamma_sampling import relative_log_gamma
from fnops.distributions.discrete._poisson import Poisson


class NegativeBinomial2(Family):
    """Counts with variance `mean + mean**2 / concentration`: Stan's `neg_binomial_2`.

    An infinite `concentration` gives the Poisson distribution. Since `mean` is a method, the first
    argument is stored as `mean_count`.

    Examples:
        >>> print(fnops.distributions.NegativeBinomial2(4.0, 2.0).variance())
        12.0
    """

    mean_count: Array
    concentration: Array

    _requirements = "`mean` must be finite and at least 0, and `concentration` above 0"
    _integer_valued = True

    def __init__(self, mean: ArrayLike, concentration: ArrayLike) -> None:
        self._set_parameters(mean=mean, concentration=concentration)

    def log_prob(self, x: ArrayLike) -> Array:
        return negative_binomial2_log_prob(x, self.mean_count, self.concentration)

    def _log_density(self, x: Array) -> Array:
        # This is `log(choose(n - 1, x)) + x * log(p) + r * log(q)`, in Loader's saddle-point form,
        # for `n = x + r` trials with `p = mean / (mean + r)` and `q = 1 - p`.
        mean, r = self.mean_count, self._finite_concentration()
        n, total = x + r, mean + r
        excess = _times_share(mean - x, r, total)  # `n * p - x`
        _, of_successes = log_and_deviance(_times_share(n, mean, total), x, x, excess)
        _, of_failures = log_and_deviance(n, total, r, -excess)
        return log_multiset_remainder(r, x) - (of_successes + of_failures)

    def _partials(self, x: Array) -> Partials:
        mean, r = self.mean_count, self._finite_concentration()
        n, total, q = x + r, mean + r, fraction(r, mean)
        return {
            "x": self._log_mass_ratio(x) + log_minus_digamma(x + 1) - log_minus_digamma(n),
            "mean_count": q * jnp.where(x == 0, -1, (x - mean) * safe_reciprocal(mean)),
            "concentration": digamma_step_remainder(r, x) - unit_deviance(n, total, x - mean),
        }

    def _set_checked(self, parameters: Mapping[str, ArrayLike | None]) -> None:
        # Errors name the argument `mean`, and not its field.
        mean, r = (parameter(name, value) for name, value in parameters.items())
        broadcast_shape(mean=mean.shape, concentration=r.shape)
        self._set(mean_count=mean, concentration=r)

    def _valid(self) -> Array:
        mean = self.mean_count
        return (mean >= 0) & (mean < jnp.inf) & is_above_zero(self.concentration)

    def _bounds(self) -> tuple[float, None]:
        return 0.0, None

    def _outside(self, x: Array) -> Array:
        return super()._outside(x) | (is_zero(self.mean_count) & (x > 0))

    def _sample(self, key: Array, shape: Shape) -> Array:
        # The count is a Poisson draw whose rate is a gamma draw.
        gamma_key, poisson_key = jax.random.split(key)
        mean, r = lax.stop_gradient((self.mean_count, self._finite_concentration()))
        rate = mean * jnp.exp(relative_log_gamma(gamma_key, r, shape))
        return Poisson(rate)._sample(poisson_key, shape)

    def _mean(self) -> Array:
        return self.mean_count

    def _variance(self) -> Array:
        return self.mean_count * (1 + self.mean_count * safe_reciprocal(self.concentration))

    def _mode(self) -> Array:
        mean, r = self.mean_count, self.concentration
        return masked(r > 1, jnp.floor(mean - mean / r))

    def _cdf(self, x: Array) -> Array:
        # It is the upper tail of Beta(x + 1, r) at `p`.
        mean, r = self.mean_count, self._finite_concentration()
        p, q = fraction(mean, r), fraction(r, mean)
        tail = beta_tail(x + 1, r, p, q, q * ((mean - x) - 1))
        return tail.survival((x + r) * p * jnp.exp(self._log_prob(x)))

    def _tails(self, x: Array) -> LogTails:
        mean, r = self.mean_count, self._finite_concentration()
        p, q = fraction(mean, r), fraction(r, mean)
        logs = LogTails(log_quotient(mean, mean + r, -r), log_quotient(r, mean + r, -mean))
        log_mass, excess = self._log_prob(x), q * ((mean - x) - 1)
        log_density = log_quotient(x + r, mean + r) + safe_log(mean) + log_mass
        density = (x + r) * p * jnp.exp(log_mass)
        return beta_log_tails(x + 1, r, (p, q), logs, excess, log_density, density).mirrored()

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        mean, r = other.mean_count, other._finite_concentration()
        new_mean, new_r = self.mean_count, self._finite_concentration()
        x_gap, r_gap = no_reassociate(x - y), no_reassociate(new_r - r)
        from_counts = [
            x_gap * other._log_mass_ratio(y),
            r_gap * log_quotient(y + r, mean + r, y - mean),
            lgamma_difference(x + new_r, y + r, x_gap + r_gap),
            -lgamma_difference(new_r, r, r_gap),
            -lgamma_difference(x + 1, y + 1, x_gap),
        ]
        # The relative changes in `p` and `q` are `shift / mean` and `-shift / r`.
        shift = product_difference(new_mean, r, mean, new_r) / (new_mean + new_r)
        changes, one = (shift / mean, -shift / r), jnp.ones_like(shift)
        from_probability = [((y - mean) + x_gap) * changes[0], r_gap * changes[1]] + [
            jnp.where(change > -0.5, -count * unit_deviance(1 + change, one, change), jnp.nan)
            for count, change in zip((x, new_r), changes, strict=True)
        ]
        return from_counts + from_probability

    def _kl(self, other: Self) -> Array:
        ours, theirs, r = self.mean_count, other.mean_count, self._finite_concentration()
        gap = fraction(r, theirs) * (theirs - ours)
        value = deviance(ours, theirs * ((ours + r) * safe_reciprocal(theirs + r)), gap)
        value += r * unit_deviance(ours + r, theirs + r, ours - theirs)
        message = (
            "kl_divergence: two NegativeBinomial2s have a closed form only if their "
            "`concentration` is equal"
        )
        return nan_unless(self.concentration == other.concentration, value, message)

    def _log_mass_ratio(self, x: Array) -> Array:
        """`log(mass(x + 1) / mass(x))`."""
        mean, r = self.mean_count, self._finite_concentration()
        return log_quotient((x + r) * fraction(mean, r), x + 1, fraction(r, mean) * (mean - x) - 1)

    def _finite_concentration(self) -> Array:
        """`concentration`, capped where the distribution is Poisson to the dtype's precision."""
        return jnp.minimum(self.concentration, by_precision(self.concentration, 1e28, 1e100))


@op()
def negative_binomial2_log_prob(x: ArrayLike, mean: ArrayLike, concentration: ArrayLike) -> Array:
    """`log(choose(x + r - 1, x)) + x * log(p) + r * log(1 - p)`, for whole `x` from 0.

    `r` is `concentration`, and `p` is `mean / (mean + r)`.

    Examples:
        >>> value = fnops.distributions.negative_binomial2_log_prob(1e8, 1e8, 1e20)
        >>> print(f"{value:.4f}")
        -10.1293
    """
    return NegativeBinomial2._eval_log_prob(x, mean=mean, concentration=concentration)


def _times_share(amount: Array, part: Array, total: Array) -> Array:
    """`amount * part / total`, in the order in which nothing leaves the range of floats."""
    is_large = total > 1
    return divide(jnp.where(is_large, amount, part), total) * jnp.where(is_large, part, amount)
