"""The Dirichlet distribution."""

from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fnops import constraints
from fnops._core.op import op
from fnops._core.values import is_positive, masked
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.exact import no_reassociate, product_minus
from fnops._special.exponentials import exp_remainder
from fnops._special.logistic import softplus
from fnops._special.logs import deviance, log_quotient, safe_log
from fnops._special.stirling import log_minus_digamma, stirling_remainder
from fnops.bijectors._simplex import split_logits
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Partials
from fnops.distributions._gamma_sampling import clip_positive, relative_log_gamma
from fnops.distributions._gamma_terms import (
    kl_at_equal_means,
    log_kernel,
    partial_in_concentration,
    partial_in_x,
    proportional_excess,
    standard_gamma_entropy,
)
from fnops.distributions.multivariate._shares import apply_unconstrained, is_not_whole, widen_shares


class Dirichlet(Family):
    """A distribution over probability vectors, along the last axis of `concentration`.

    The mode is NaN as a whole if any concentration is below 1, or all are 1.

    Examples:
        >>> print(fnops.distributions.Dirichlet([1.0, 3.0]).mean())
        [0.25 0.75]
    """

    concentration: Array

    _requirements = "`concentration` must be finite and above 0"
    _parameter_ndims: ClassVar = {"concentration": 1}
    _masks_support = True

    def __init__(self, concentration: ArrayLike) -> None:
        self._set_parameters(concentration=concentration)

    def log_prob(self, x: ArrayLike) -> Array:
        return dirichlet_log_prob(x, self.concentration)

    def _log_density(self, x: Array) -> Array:
        # This is `lgamma(sum(a)) + sum((a - 1) * log(x) - lgamma(a))`, with the large terms of
        # Stirling's series for `lgamma` cancelled by hand.
        a, total = self.concentration, self.concentration.sum(-1)
        x_sum = jnp.abs(x).sum(-1, keepdims=True)  # It is NaN only if an entry is.
        excess = product_minus(self._total() / x_sum, x, a)
        kernels = jnp.where(x < 0, -jnp.inf, log_kernel(a, x, self._mean() * x_sum, excess))
        remainders = stirling_remainder(total) - stirling_remainder(a).sum(-1)
        constant = remainders + (a.shape[-1] - 1) * jnp.log(total)
        value = kernels.sum(-1) + constant
        # The density has no limit where one zero in `x` drives it up and another drives it down.
        undefined = jnp.isnan(value) & ~jnp.isnan(x_sum[..., 0])
        return jnp.where(self._off_simplex(x) | undefined, -jnp.inf, value)

    def _partials(self, x: Array) -> Partials:
        a, excess = self.concentration, proportional_excess(x, self.concentration)
        total, x_sum = self._total(), x.sum(-1, keepdims=True)
        # The second partial reads the excess relative to `a`, for which a cheaper one will do: the
        # exact excesses add up to 0, so the sum of these is the error of their common factor.
        rough = no_reassociate(product_minus(total / x_sum, x, a))
        rough -= x * no_reassociate(rough.sum(-1, keepdims=True) / x_sum)
        return {
            "x": partial_in_x(a, x, excess, total / x_sum) + a.shape[-1] / x_sum,
            "concentration": partial_in_concentration(a, x, a * (x_sum / total), rough)
            - log_minus_digamma(total),
        }

    def _unconstrained_log_prob(self, u: Array) -> Array:
        size = self.event_shape[0] - 1
        return apply_unconstrained(Dirichlet._log_density_of_reals, self, u, size)

    def _log_density_of_reals(self, u: Array) -> Array:
        # Each entry of `u` splits what is left between one share and the later ones. The splits are
        # independent, and scoring each alone keeps a large one out of the others' gradients.
        a, logits = self.concentration, split_logits(u)
        later = lax.cumsum(a[..., 1:], a.ndim - 1, reverse=True)
        splits = Dirichlet(jnp.stack([a[..., :-1], later], -1))
        return splits._log_density_of_logs(-softplus(jnp.stack([-logits, logits], -1))).sum(-1)

    def _log_density_of_logs(self, logs: Array) -> Array:
        """The log-density plus `sum(logs)`, at `x = exp(logs)`."""
        # Each entry gives `-a * (r - 1 - log(r))`, where `r` is `x / mean`.
        a, total = self.concentration, self._total()
        log_r = logs - log_quotient(a, total, -self._others())
        near = jnp.abs(log_r) < 1
        far = total * jnp.exp(logs) - a - a * log_r
        deviances = jnp.where(near, a * exp_remainder(masked(near, log_r)), far)
        constant = stirling_remainder(total) - safe_log(total)
        return (safe_log(a) - stirling_remainder(a) - deviances).sum(-1) + constant[..., 0]

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def _prepare_value(self, x: ArrayLike) -> ArrayLike:
        return widen_shares(x)

    def _valid(self) -> Array:
        return is_positive(self.concentration).all(-1)

    def _outside(self, x: Array) -> Array:
        return self._off_simplex(x) | (x < 0).any(-1)

    def _support_constraint(self) -> constraints.Constraint:
        return constraints.simplex

    def _sample(self, key: Array, shape: Shape) -> Array:
        logs = relative_log_gamma(key, self.concentration, shape + self.event_shape)
        max_log = lax.stop_gradient(logs).max(-1, keepdims=True)
        weights = self.concentration * jnp.exp(logs - max_log)
        return clip_positive(weights / weights.sum(-1, keepdims=True))

    def _mean(self) -> Array:
        return self.concentration / self._total()

    def _variance(self) -> Array:
        return self._mean() * (self._others() / self._total()) / (self._total() + 1)

    def _mode(self) -> Array:
        shifted = self.concentration - 1
        total = shifted.sum(-1, keepdims=True)
        defined = (shifted >= 0).all(-1, keepdims=True) & (total > 0)
        return jnp.where(defined, shifted * safe_reciprocal(total), jnp.nan)

    def _entropy(self) -> Array:
        a, total = self.concentration, self.concentration.sum(-1)
        constraint_term = (a.shape[-1] - 1) * (log_minus_digamma(total) - safe_log(total))
        return standard_gamma_entropy(a).sum(-1) - standard_gamma_entropy(total) + constraint_term

    def _kl(self, other: Self) -> Array:
        # It is the divergence of independent gammas, minus the divergence of their sums.
        a, b = self.concentration, other.concentration
        terms = deviance(b, self._mean() * other._total(), proportional_excess(a, b))
        terms += kl_at_equal_means(a, b, b - a)
        return terms.sum(-1) - kl_at_equal_means(a.sum(-1), b.sum(-1), (b - a).sum(-1))

    def _off_simplex(self, x: Array) -> Array:
        return is_not_whole(jnp.abs(x).sum(-1))

    def _others(self) -> Array:
        """For each concentration, the sum of the others."""
        a, total = self.concentration, self._total()
        is_argmax = a > total / 2
        return jnp.where(is_argmax, masked(~is_argmax, a).sum(-1, keepdims=True), total - a)

    def _total(self) -> Array:
        return self.concentration.sum(-1, keepdims=True)


@op()
def dirichlet_log_prob(x: ArrayLike, concentration: ArrayLike) -> Array:
    """`lgamma(sum(a)) + sum((a - 1) * log(x) - lgamma(a))` over the last axis.

    `a` is `concentration`. `x` must not be negative, and must sum to 1 within 1e-4, or four units
    in the last place of its dtype if that is more. It is taken as `x / sum(x)`, so the gradient
    ignores a common factor.

    Examples:
        >>> value = fnops.distributions.dirichlet_log_prob([0.25, 0.25, 0.5], [1e6, 1e6, 2e6])
        >>> print(f"{value:.4f}")
        15.0968
    """
    return Dirichlet._eval_log_prob(x, concentration=concentration)
