"""The beta-binomial distribution."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_count
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.exact import no_reassociate, product_difference
from fnops._special.logs import log_quotient
from fnops._special.stirling import log_minus_digamma
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Partials
from fnops.distributions._rejection import broadcast_to_draws
from fnops.distributions.continuous._beta import Beta
from fnops.distributions.discrete._binomial import sample_binomial
from fnops.distributions.discrete._polya_urn import Urn, urn_ratio_terms


class BetaBinomial(Family):
    """The successes in `total_count` trials that share a probability from `Beta(alpha, beta)`.

    Examples:
        >>> print(fnops.distributions.BetaBinomial(10, 1.0, 3.0).mean())
        2.5
    """

    total_count: Array
    alpha: Array
    beta: Array

    _requirements = (
        "`total_count` must be a whole number from 0, and `alpha` and `beta` finite and above 0"
    )
    _integer_valued = True

    def __init__(self, total_count: ArrayLike, alpha: ArrayLike, beta: ArrayLike) -> None:
        self._set_parameters(total_count=total_count, alpha=alpha, beta=beta)

    def log_prob(self, x: ArrayLike) -> Array:
        return beta_binomial_log_prob(x, self.total_count, self.alpha, self.beta)

    def _log_density(self, x: Array) -> Array:
        urn, failures, surplus = self._outcome(x)
        terms = urn.class_term(self.alpha, x, surplus) + urn.class_term(
            self.beta, failures, -surplus
        )
        return terms - urn.log_normalizer()

    def _partials(self, x: Array) -> Partials:
        urn, m, surplus = self._outcome(x)
        a, b, (total, n) = self.alpha, self.beta, urn
        # Each count enters through four digammas, whose logs are joined into one.
        cross, remainder = total * surplus, log_minus_digamma
        log_x = log_quotient((a + x) * (m + 1), (b + m) * (x + 1), (a - b) + (x - m) - cross)
        log_n = log_quotient((b + m) * (n + 1), (total + n) * (m + 1), cross - (a + x))
        of_failures = remainder(m + 1) - remainder(b + m)
        return {
            "x": log_x + (remainder(x + 1) - remainder(a + x)) - of_failures,
            "total_count": log_n + (remainder(total + n) - remainder(n + 1)) + of_failures,
            "alpha": urn.partial(a, x, surplus),
            "beta": urn.partial(b, m, -surplus),
        }

    def _valid(self) -> Array:
        return self._prior()._valid() & is_count(self.total_count)

    def _bounds(self) -> tuple[float, Array]:
        return 0.0, self.total_count

    def _sample(self, key: Array, shape: Shape) -> Array:
        beta_key, binomial_key = jax.random.split(key)
        pair = lax.stop_gradient(self._prior())._as_pair(shape)._sample(beta_key, shape)
        n = broadcast_to_draws(key, self.total_count, shape)
        return sample_binomial(binomial_key, n, *jnp.unstack(pair, axis=-1))

    def _mean(self) -> Array:
        return self.total_count * self._prior()._mean()

    def _variance(self) -> Array:
        n = self.total_count
        return n * (self._prior()._variance() * (self.alpha + self.beta + n))

    def _mode(self) -> Array:
        a, b, n = self.alpha - 1, self.beta - 1, self.total_count
        inner = jnp.minimum(jnp.floor((n + 1) * (a * safe_reciprocal(a + b))), n)
        return jnp.where((a > 0) & (b > 0), inner, jnp.where(a > b, n, 0))

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array]:
        surplus = other._outcome(y)[2]
        surpluses = jnp.stack([surplus, -surplus], -1)
        return urn_ratio_terms(self._as_two_classes(x), other._as_two_classes(y), surpluses)

    def _as_two_classes(self, x: Array) -> tuple[Array, Array]:
        """The concentrations and the counts."""
        a, b, x, failures = jnp.broadcast_arrays(self.alpha, self.beta, x, self._outcome(x)[1])
        return jnp.stack([a, b], -1), jnp.stack([x, failures], -1)

    def _outcome(self, x: Array) -> tuple[Urn, Array, Array]:
        """The totals, the failures, and the successes minus their expectation."""
        total, failures = self.alpha + self.beta, no_reassociate(self.total_count - x)
        surplus = product_difference(self.beta, x, self.alpha, failures) * safe_reciprocal(total)
        return Urn(total, self.total_count), failures, surplus

    def _prior(self) -> Beta:
        return Beta(self.alpha, self.beta)


@op()
def beta_binomial_log_prob(
    x: ArrayLike, total_count: ArrayLike, alpha: ArrayLike, beta: ArrayLike
) -> Array:
    """`log(choose(n, x) * B(alpha + x, beta + n - x) / B(alpha, beta))`, for whole `x` up to `n`.

    `n` is `total_count`.

    Examples:
        >>> value = fnops.distributions.beta_binomial_log_prob(500_000, 1_000_000, 1e6, 1e6)
        >>> print(f"{value:.4f}")
        -7.3363
    """
    return BetaBinomial._eval_log_prob(x, total_count=total_count, alpha=alpha, beta=beta)
