"""The inverse gamma distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_positive, masked, nan_unless
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.exact import product_minus
from fnops._special.log_space import LogTails
from fnops._special.logs import is_zero, log_and_deviance, log_quotient, safe_log
from fnops._special.stirling import log_minus_digamma, stirling_remainder
from fnops._special.tails import gamma_log_tails, gamma_tail, gamma_upper_limit
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Partials
from fnops.distributions._gamma_sampling import relative_log_gamma, scaled_exp
from fnops.distributions._gamma_terms import standard_gamma_entropy
from fnops.distributions.continuous._gamma import Gamma


class InverseGamma(Family):
    """The reciprocal of a draw from `Gamma(concentration, rate=scale)`.

    Examples:
        >>> print(fnops.distributions.InverseGamma(3.0, 4.0).mean())
        2.0
    """

    concentration: Array
    scale: Array

    _requirements = "`concentration` and `scale` must be finite and above 0"

    def __init__(self, concentration: ArrayLike, scale: ArrayLike) -> None:
        self._set_parameters(concentration=concentration, scale=scale)

    def log_prob(self, x: ArrayLike) -> Array:
        return inverse_gamma_log_prob(x, self.concentration, self.scale)

    def _log_density(self, x: Array) -> Array:
        # This is `a * log(scale) - (a + 1) * log(x) - scale / x - lgamma(a)`, with the large terms
        # of Stirling's series for `lgamma` cancelled by hand. `r` is `scale / (a * x)`.
        a = self.concentration
        log_r, deviance = log_and_deviance(self.scale / a, x, a, self._excess(x))
        return log_r - deviance + (2 * jnp.log(a) - jnp.log(self.scale) - stirling_remainder(a))

    def _partials(self, x: Array) -> Partials:
        a, excess, at_zero = self.concentration, self._excess(x), is_zero(x)
        log_r = log_quotient(self.scale / a, x, masked(~at_zero, excess) * (x / a))
        return {
            "x": (excess - 1) * safe_reciprocal(jnp.where(at_zero, 1, x)),
            "concentration": log_r + log_minus_digamma(a),
            "scale": -excess * safe_reciprocal(self.scale),
        }

    def _valid(self) -> Array:
        return is_positive(self.concentration) & is_positive(self.scale)

    def _bounds(self) -> tuple[float, None]:
        return 0.0, None

    def _sample(self, key: Array, shape: Shape) -> Array:
        a = self.concentration
        return scaled_exp(self.scale / a, -relative_log_gamma(key, a, shape), power_tail=True)

    def _mean(self) -> Array:
        a = self.concentration
        return jnp.where(a > 1, self.scale * safe_reciprocal(a - 1), jnp.inf)

    def _variance(self) -> Array:
        a = self.concentration
        mean = self.scale * safe_reciprocal(a - 1)
        return jnp.where(a > 2, mean * mean * safe_reciprocal(a - 2), jnp.inf)

    def _mode(self) -> Array:
        return self.scale / (self.concentration + 1)

    def _entropy(self) -> Array:
        a = self.concentration
        return (
            standard_gamma_entropy(a)
            + 2 * (log_minus_digamma(a) - safe_log(a))
            + safe_log(self.scale)
        )

    def _cdf(self, x: Array) -> Array:
        x = jnp.maximum(x, lax.stop_gradient(self.scale / gamma_upper_limit(self.concentration)))
        tail = gamma_tail(self.concentration, self.scale * safe_reciprocal(x), self._excess(x))
        value = tail.survival(jnp.exp(self._log_prob(x) + safe_log(x)))
        message = "InverseGamma.cdf: `scale / concentration` overflows"
        return nan_unless(self.scale / self.concentration < jnp.inf, value, message)

    def _tails(self, x: Array) -> LogTails:
        a = self.concentration
        near = jnp.maximum(x, lax.stop_gradient(self.scale / gamma_upper_limit(a)))
        overflows = is_zero(x) | (self.scale / x == jnp.inf)
        log_density = self._log_prob(jnp.where(overflows, near, x)) + safe_log(x)
        message = "InverseGamma.cdf: `scale / concentration` overflows"
        log_density = nan_unless(self.scale / a < jnp.inf, log_density, message)
        point = self.scale * safe_reciprocal(near), log_quotient(self.scale, x), self._excess(near)
        return gamma_log_tails(a, *point, jnp.where(overflows, -jnp.inf, log_density)).mirrored()

    def _kl(self, other: Self) -> Array:
        return Gamma(self.concentration, self.scale)._kl(Gamma(other.concentration, other.scale))

    def _excess(self, x: Array) -> Array:
        """`scale / x - concentration`, without cancellation or overflow."""
        a = self.concentration
        is_huge = a * x > 1e30
        gap = jnp.where(is_huge, self.scale, -product_minus(a, masked(~is_huge, x), self.scale))
        return jnp.where(is_zero(x), jnp.inf, gap * safe_reciprocal(x) - masked(is_huge, a + 0 * x))


@op()
def inverse_gamma_log_prob(x: ArrayLike, concentration: ArrayLike, scale: ArrayLike) -> Array:
    """`a * log(scale) - (a + 1) * log(x) - scale / x - lgamma(a)`, with `a = concentration`.

    Examples:
        >>> value = fnops.distributions.inverse_gamma_log_prob(1.0, 1e6, 1e6)
        >>> print(f"{value:.4f}")
        5.9888
    """
    return InverseGamma._eval_log_prob(x, concentration=concentration, scale=scale)
