"""Gamma draws in log space, and the way back from there.

JAX's own sampler is wrong in float32 at a large concentration, where rounding errors decide which
proposals it accepts.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import masked
from fnops._special.logs import unit_deviance
from fnops._special.stirling import log_minus_digamma
from fnops._special.tails import gamma_tail
from fnops.distributions._distribution import Shape
from fnops.distributions._noise import normal, uniform
from fnops.distributions._rejection import broadcast_to_draws, rejection_sample


def relative_log_gamma(key: Array, a: Array, shape: Shape) -> Array:
    """`log(x / a)` for draws `x` from Gamma(a, 1). It neither underflows nor loses digits."""
    a = broadcast_to_draws(key, a, shape)
    return _reparameterize(a, _marsaglia_tsang(key, lax.stop_gradient(a)))


def _marsaglia_tsang(key: Array, a: Array) -> Array:
    """The method of ACM TOMS 26 (2000), with its test rearranged so that nothing large cancels."""
    key, boost_key = jax.random.split(key)
    # For `a < 1` it draws from Gamma(a + 1), and multiplies by `u**(1 / a)` for a uniform `u`.
    offset = jnp.where(a < 1, 2 / 3, -1 / 3).astype(a.dtype)
    d = a + offset

    def propose(key: Array) -> tuple[Array, Array]:
        normal_key, uniform_key = jax.random.split(key)
        z = normal(normal_key, a.shape, a.dtype)
        t = z * lax.rsqrt(9 * d)  # The proposal is `d * (1 + t)**3`.
        log_accept = z * z / 6 - d * (3 * unit_deviance(1 + t, jnp.ones_like(t), t) + t * t * t)
        return t, (t <= -1) | (jnp.log(uniform(uniform_key, a.shape, a.dtype).value) > log_accept)

    value = jnp.log1p(offset / a) + 3 * jnp.log1p(rejection_sample(key, a, propose))
    return value + jnp.where(a < 1, uniform(boost_key, a.shape, a.dtype).log() / a, 0)


@custom_jvp
def _reparameterize(a: Array, draw: Array) -> Array:
    """`draw`, with the implicit reparameterization gradient (Figurnov et al., arXiv:1805.08498).

    The draw moves with `a` in such a way that its CDF stays constant.
    """
    return draw


@_reparameterize.defjvp
def _reparameterize_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    a, draw = primals[0], _reparameterize(*primals)
    x, excess, one = a * jnp.exp(draw), a * jnp.expm1(draw), jnp.ones_like(a)
    tail, dtail = jax.jvp(lambda a, excess: gamma_tail(a, x, excess), (a, excess), (one, -one))
    # The derivative in `a` of the tail's mass, divided by the density of `log(x)`.
    dmass = tail.width * (draw + log_minus_digamma(a)) + dtail.width
    return draw, tangents[0] * (jnp.where(tail.is_lower, -dmass, dmass) - 1 / a)


def scaled_exp(factor: Array, log: Array, *, power_tail: bool = False) -> Array:
    """`clip_positive(factor * exp(log))`. A draw that is clipped has derivative 0.

    With `power_tail`, so has a draw that is nearly clipped. Its derivative in the tail's exponent
    would overflow before the draw itself does.
    """

    def product(factor: Array, log: Array) -> Array:
        root = jnp.exp(log / 2)  # The whole exponential may overflow where the product does not.
        return factor * root * root

    constant, info = product(*lax.stop_gradient((factor, log))), jnp.finfo(log.dtype)
    clipped = (constant < info.tiny) | (constant > info.max)
    if power_tail:
        clipped |= (log > 10) & (constant > info.max / 2**20)
    return jnp.where(clipped, clip_positive(constant), product(factor, masked(~clipped, log)))


def clip_positive(x: Array) -> Array:
    """Keeps a draw that should be positive and finite from rounding to 0 or infinity."""
    return jnp.clip(x, jnp.finfo(x.dtype).tiny, jnp.finfo(x.dtype).max)
