"""Positive families in which `log(x / scale)` has a simple distribution."""

import jax
import jax.numpy as jnp
from jax import Array

from fnops._core.values import masked
from fnops.distributions._family import Family
from fnops.distributions._gamma_sampling import scaled_exp
from fnops.distributions._parameters import apply_per_event


class LogScale(Family):
    """A family with a `scale`, whose support's bijector is an exponential."""

    scale: Array

    def _unconstrained_log_density(self, u: Array) -> Array:
        """The formula of `_unconstrained_log_prob`. JAX differentiates it."""
        raise NotImplementedError

    def _unconstrained_log_prob(self, u: Array) -> Array:
        return _unconstrained_log_prob(self, u)

    def _from_log_ratio(self, log_ratio: Array) -> Array:
        """`scale * exp(log_ratio)`, which reaches every float near `scale`."""
        is_near = jnp.abs(log_ratio) < 0.5
        near = self.scale + self.scale * jnp.expm1(masked(is_near, log_ratio))
        return jnp.where(is_near, near, scaled_exp(self.scale, log_ratio, power_tail=True))


@jax.jit
def _unconstrained_log_prob(family: LogScale, u: Array) -> Array:
    return apply_per_event(type(family)._unconstrained_log_density, family, u)
