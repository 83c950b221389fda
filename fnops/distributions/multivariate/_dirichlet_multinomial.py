"""The Dirichlet-multinomial distribution."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops import constraints
from fnops._core.op import op
from fnops._core.shapes import pad_rank
from fnops._core.values import is_count
from fnops._special.logs import log_quotient
from fnops._special.stirling import log_minus_digamma
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Partials
from fnops.distributions._gamma_terms import proportional_excess
from fnops.distributions.discrete._polya_urn import Urn, urn_ratio_terms
from fnops.distributions.multivariate._dirichlet import Dirichlet
from fnops.distributions.multivariate._multinomial import Multinomial


class DirichletMultinomial(Family):
    """Counts of classes, in `total_count` trials that share a draw from `Dirichlet(concentration)`.

    Examples:
        >>> print(fnops.distributions.DirichletMultinomial(8, [1.0, 3.0]).mean())
        [2. 6.]
    """

    total_count: Array
    concentration: Array

    _requirements = (
        "`total_count` must be a whole number from 0, and `concentration` finite and above 0"
    )
    _parameter_ndims: ClassVar = {"concentration": 1}
    _integer_valued = True
    _masks_support = True

    def __init__(self, total_count: ArrayLike, concentration: ArrayLike) -> None:
        self._set_parameters(total_count=total_count, concentration=concentration)

    def log_prob(self, x: ArrayLike) -> Array:
        return dirichlet_multinomial_log_prob(x, self.total_count, self.concentration)

    def _log_density(self, x: Array) -> Array:
        a, urn, outside = self.concentration, self._urn(), self._outside(x)
        x = jnp.where(outside[..., None], 0, x)
        terms = urn.class_term(a, x, -proportional_excess(a, x))
        return jnp.where(outside, -jnp.inf, terms.sum(-1) - urn.log_normalizer()[..., 0])

    def _partials(self, x: Array) -> Partials:
        a, urn = self.concentration, self._urn()
        return {
            "x": _log_multiset_slope(a, x),
            "total_count": -_log_multiset_slope(*urn)[..., 0],
            "concentration": urn.partial(a, x, -proportional_excess(a, x)),
        }

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def _valid(self) -> Array:
        return self._prior()._valid() & is_count(self.total_count)

    def _outside(self, x: Array) -> Array:
        return Multinomial(self.total_count, probs=self.concentration)._outside(x)

    def _support_constraint(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    def _sample(self, key: Array, shape: Shape) -> Array:
        dirichlet_key, multinomial_key = jax.random.split(key)
        probs = lax.stop_gradient(self._prior())._sample(dirichlet_key, shape)
        return Multinomial(self.total_count, probs=probs)._sample(multinomial_key, shape)

    def _mean(self) -> Array:
        return self._urn().trials * self._prior()._mean()

    def _variance(self) -> Array:
        total, n = self._urn()
        return n * (self._prior()._variance() * (total + n))

    def _ratio_terms(self, x: Array, other: Self, y: Array) -> list[Array] | None:
        if self.event_shape != other.event_shape:
            return None
        surplus = -proportional_excess(other.concentration, y)
        return urn_ratio_terms((self.concentration, x), (other.concentration, y), surplus)

    def _urn(self) -> Urn:
        """The totals, with a last axis of size 1."""
        a = self.concentration
        return Urn(a.sum(-1, keepdims=True), pad_rank(self.total_count[..., None], a.ndim))

    def _prior(self) -> Dirichlet:
        return Dirichlet(self.concentration)


@op()
def dirichlet_multinomial_log_prob(
    x: ArrayLike, total_count: ArrayLike, concentration: ArrayLike
) -> Array:
    """`sum(log(choose(a + x - 1, x))) - log(choose(sum(a) + n - 1, n))` over the last axis.

    `a` is `concentration`, and `x` holds whole numbers that add up to `n = total_count`.

    Examples:
        >>> value = fnops.distributions.dirichlet_multinomial_log_prob([1, 1], 2, [1.0, 1.0])
        >>> print(f"{value:.4f}")
        -1.0986
    """
    return DirichletMultinomial._eval_log_prob(
        x, total_count=total_count, concentration=concentration
    )


def _log_multiset_slope(a: Array, k: Array) -> Array:
    """`digamma(a + k) - digamma(k + 1)`, the derivative of `log(choose(a + k - 1, k))` in `k`."""
    return log_quotient(a + k, k + 1, a - 1) + (log_minus_digamma(k + 1) - log_minus_digamma(a + k))
