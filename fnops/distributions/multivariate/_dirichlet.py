"""The Dirichlet distribution."""

from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops._core.dtypes import floating, widen
from fnops._core.op import op
from fnops._core.values import is_positive, masked
from fnops._special.exact import product_minus
from fnops._special.logs import deviance
from fnops._special.quotients import safe_log, safe_reciprocal
from fnops._special.stirling import log_minus_digamma, stirling_remainder
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Partials
from fnops.distributions._gamma_terms import (
    entropy_term,
    excesses,
    shape_divergence,
    shape_term,
    slope_in_shape,
    slope_in_x,
)
from fnops.distributions._sampling import positive, relative_log_gamma


@op()
def dirichlet_log_prob(x: ArrayLike, concentration: ArrayLike) -> Array:
    """`lgamma(sum(a)) + sum((a - 1) * log(x) - lgamma(a))` over the last axis.

    `a` is `concentration`.
    `x` must not be negative, and must sum to 1 within 1e-4, or four units in the last place of its
    dtype if that is more. It is taken as `x / sum(x)`, so the gradient ignores a common factor.

    Examples:
        >>> value = fnops.distributions.dirichlet_log_prob([0.25, 0.25, 0.5], [1e6, 1e6, 2e6])
        >>> print(f"{value:.4f}")
        15.0968
    """
    return Dirichlet._evaluate(x, concentration=concentration)


class Dirichlet(Family):
    """A distribution over probability vectors, along the last axis of `concentration`.

    The mode is NaN as a whole if any concentration is below 1, or all are 1.

    Examples:
        >>> print(fnops.distributions.Dirichlet([1.0, 3.0]).mean())
        [0.25 0.75]
    """

    concentration: Array

    _needs = "`concentration` must be finite and above 0"
    _own_axes: ClassVar = {"concentration": 1}

    def __init__(self, concentration: ArrayLike) -> None:
        self._keep(concentration=concentration)

    def log_prob(self, x: ArrayLike) -> Array:
        return dirichlet_log_prob(x, self.concentration)

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    @classmethod
    def _evaluate(cls, x: ArrayLike, **parameters: ArrayLike | None) -> Array:
        x = floating("x", x)
        if x.ndim and x.dtype.itemsize < 4:
            total = widen(x).sum(-1, keepdims=True)
            off = jnp.abs(total - 1) > 4 * float(jnp.finfo(x.dtype).eps)
            x = jnp.where(off, -1, widen(x) * safe_reciprocal(total))
        return super()._evaluate(x, **parameters)

    def _valid(self) -> Array:
        return is_positive(self.concentration).all(-1)

    def _outside(self, x: Array) -> Array:
        return self._off_the_simplex(x) | (x < 0).any(-1)

    def _value(self, x: Array) -> Array:
        a, total = self.concentration, self.concentration.sum(-1)
        mass = jnp.abs(x).sum(-1, keepdims=True)  # NaN only if an entry is.
        excess = product_minus(self._total() / mass, x, a)  # As `excesses`, less a common rounding.
        terms = jnp.where(x < 0, -jnp.inf, shape_term(a, x, self._mean() * mass, excess))
        constant = (
            stirling_remainder(total)
            - stirling_remainder(a).sum(-1)
            + (a.shape[-1] - 1) * jnp.log(total)
        )
        value = terms.sum(-1) + constant
        # Where one zero drives the density up and another down, it has no limit.
        undefined = jnp.isnan(value) & ~jnp.isnan(mass[..., 0])
        return jnp.where(self._off_the_simplex(x) | undefined, -jnp.inf, value)

    def _partials(self, x: Array) -> Partials:
        a, excess = self.concentration, excesses(x, self.concentration)
        total, mass = self._total(), x.sum(-1, keepdims=True)
        return {
            "x": slope_in_x(a, x, excess, total / mass) + a.shape[-1] / mass,
            "concentration": slope_in_shape(a, x, self._mean() * mass, excess)
            - log_minus_digamma(total),
        }

    def _sample(self, key: Array, shape: Shape) -> Array:
        logs = relative_log_gamma(key, self.concentration, shape + self.event_shape)
        top = lax.stop_gradient(logs).max(-1, keepdims=True)
        weights = self.concentration * jnp.exp(logs - top)
        return positive(weights / weights.sum(-1, keepdims=True))

    def _mean(self) -> Array:
        return self.concentration / self._total()

    def _variance(self) -> Array:
        a, total = self.concentration, self._total()
        leads = a > total / 2
        others = jnp.where(leads, masked(~leads, a).sum(-1, keepdims=True), total - a)
        return self._mean() * (others / total) / (total + 1)

    def _mode(self) -> Array:
        spare = self.concentration - 1
        total = spare.sum(-1, keepdims=True)
        defined = (spare >= 0).all(-1, keepdims=True) & (total > 0)
        return jnp.where(defined, spare * safe_reciprocal(total), jnp.nan)

    def _entropy(self) -> Array:
        a, total = self.concentration, self.concentration.sum(-1)
        free = (a.shape[-1] - 1) * (log_minus_digamma(total) - safe_log(total))
        return entropy_term(a).sum(-1) - entropy_term(total) + free

    def _kl(self, other: Self) -> Array:
        # That of independent gammas, less that of their sums.
        a, b = self.concentration, other.concentration
        terms = deviance(b, self._mean() * other._total(), excesses(a, b))
        terms += shape_divergence(a, b, b - a)
        return terms.sum(-1) - shape_divergence(a.sum(-1), b.sum(-1), (b - a).sum(-1))

    def _off_the_simplex(self, x: Array) -> Array:
        return jnp.abs(jnp.abs(x).sum(-1) - 1) > 1e-4

    def _total(self) -> Array:
        return self.concentration.sum(-1, keepdims=True)
