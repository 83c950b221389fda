"""The beta distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fnops._core.op import op
from fnops._core.values import is_positive
from fnops._sharding.varying import unify_varying
from fnops._special.arithmetic import safe_reciprocal
from fnops._special.corrected import with_precise_value
from fnops._special.exact import product_minus, two_sum
from fnops._special.log_space import LogTails
from fnops._special.logs import safe_log
from fnops._special.stirling import log_minus_digamma, stirling_remainder
from fnops._special.tails import beta_log_tails, beta_tail
from fnops.distributions._distribution import Shape
from fnops.distributions._family import Family, Partials
from fnops.distributions._gamma_terms import log_kernel, partial_in_concentration, partial_in_x
from fnops.distributions.multivariate._dirichlet import Dirichlet


class Beta(Family):
    """The distribution of a probability, with mean `alpha / (alpha + beta)`.

    The mode is NaN if both parameters are 1, or both are below 1.

    Examples:
        >>> print(fnops.distributions.Beta(1.0, 3.0).mean())
        0.25
    """

    alpha: Array
    beta: Array

    _requirements = "`alpha` and `beta` must be finite and above 0"

    def __init__(self, alpha: ArrayLike, beta: ArrayLike) -> None:
        self._set_parameters(alpha=alpha, beta=beta)

    def log_prob(self, x: ArrayLike) -> Array:
        return beta_log_prob(x, self.alpha, self.beta)

    def _log_density(self, x: Array) -> Array:
        # This is `(a - 1) * log(x) + (b - 1) * log(1 - x) - log(B(a, b))`, with the large terms of
        # Stirling's series for `B` cancelled by hand.
        a, b, total, excess = self.alpha, self.beta, self.alpha + self.beta, self._excess(x)
        remainders = stirling_remainder(total) - stirling_remainder(a) - stirling_remainder(b)
        constant = remainders + jnp.log(total)
        kernels = log_kernel(a, x, a / total, excess) + log_kernel(b, 1 - x, b / total, -excess)
        return kernels + constant

    def _partials(self, x: Array) -> Partials:
        a, b, total, excess = self.alpha, self.beta, self.alpha + self.beta, self._excess(x)
        return {
            "x": partial_in_x(a, x, excess, total) - partial_in_x(b, 1 - x, -excess, total),
            "alpha": partial_in_concentration(a, x, a / total, excess) - log_minus_digamma(total),
            "beta": partial_in_concentration(b, 1 - x, b / total, -excess)
            - log_minus_digamma(total),
        }

    def _valid(self) -> Array:
        return is_positive(self.alpha) & is_positive(self.beta)

    def _bounds(self) -> tuple[float, float]:
        return 0.0, 1.0

    def _sample(self, key: Array, shape: Shape) -> Array:
        draw, complement = jnp.unstack(self._as_pair(shape)._sample(key, shape), axis=-1)
        # A quotient near 1 reaches only every other float, but `1 - complement` reaches them all.
        draw = jnp.where(complement < draw, 1 - complement, draw)
        return jnp.minimum(draw, 1 - jnp.finfo(draw.dtype).epsneg)

    def _mean(self) -> Array:
        return self.alpha / (self.alpha + self.beta)

    def _variance(self) -> Array:
        total = self.alpha + self.beta
        return self._mean() * (self.beta / total) / (total + 1)

    def _mode(self) -> Array:
        a, b = self.alpha - 1, self.beta - 1
        at_an_end = jnp.where(a < b, 0.0, 1.0).astype(a.dtype)
        mode = jnp.where((a > 0) & (b > 0), a * safe_reciprocal(a + b), at_an_end)
        return jnp.where(((a < 0) & (b < 0)) | ((a == 0) & (b == 0)), jnp.nan, mode)

    def _entropy(self) -> Array:
        return self._as_pair()._entropy()

    def _cdf(self, x: Array) -> Array:
        tail = beta_tail(self.alpha, self.beta, x, 1 - x, self._excess_for_tails(x))
        return tail.cdf(jnp.exp(self._log_prob(x) + safe_log(x) + jnp.log1p(-x)))

    def _tails(self, x: Array) -> LogTails:
        logs = LogTails.of_probability(x)
        log_density = self._log_prob(x) + logs.lower + logs.upper
        point = (x, 1 - x), logs, self._excess_for_tails(x)
        return beta_log_tails(self.alpha, self.beta, *point, log_density, jnp.exp(log_density))

    def _kl(self, other: Self) -> Array:
        shape = jnp.broadcast_shapes(self.batch_shape, other.batch_shape)
        return self._as_pair(shape)._kl(other._as_pair(shape))

    def _excess(self, x: Array) -> Array:
        """`(alpha + beta) * x - alpha`, without cancellation."""
        total, rounding_error = two_sum(self.alpha, self.beta)
        return product_minus(total, x, self.alpha) + rounding_error * x

    def _excess_for_tails(self, x: Array) -> Array:
        """`_excess`, with a derivative in `alpha` that does not cancel where `x` is near 1."""
        rough, precise = self.beta * x - self.alpha * (1 - x), self._excess(x)
        return with_precise_value(*unify_varying((rough, precise, jnp.isfinite(rough))))

    def _as_pair(self, shape: Shape = ()) -> Dirichlet:
        """The distribution of `[x, 1 - x]`, with at least the rank of `shape`."""
        pair = jnp.stack(jnp.broadcast_arrays(self.alpha, self.beta), -1)
        return Dirichlet(pair)._pad_batch_rank(max(len(shape), pair.ndim - 1))


@op()
def beta_log_prob(x: ArrayLike, alpha: ArrayLike, beta: ArrayLike) -> Array:
    """`(alpha - 1) * log(x) + (beta - 1) * log(1 - x) - log(B(alpha, beta))`, for `x` from 0 to 1.

    Examples:
        >>> value = fnops.distributions.beta_log_prob(0.5, 1e6, 1e6)
        >>> print(f"{value:.4f}")
        7.0285
    """
    return Beta._eval_log_prob(x, alpha=alpha, beta=beta)
