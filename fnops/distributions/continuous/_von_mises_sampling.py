"""Draws from the von Mises distribution around 0, with their derivative in the concentration."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import masked
from fnops._special.bessel import bessel_ratio_complement
from fnops._special.integrals import sum_over_nodes
from fnops._special.series import by_precision
from fnops.distributions._distribution import Shape
from fnops.distributions._noise import uniform
from fnops.distributions._rejection import broadcast_to_draws, rejection_sample


def centred_von_mises(key: Array, kappa: Array, shape: Shape) -> Array:
    """Draws from `VonMises(0, kappa)`."""
    kappa = broadcast_to_draws(key, kappa, shape)
    return _reparameterize(kappa, _best_fisher(key, lax.stop_gradient(kappa)))


def versine(angle: Array) -> Array:
    """`1 - cos(angle)`, precise near 0."""
    return 2 * jnp.square(jnp.sin(angle / 2))


def _best_fisher(key: Array, kappa: Array) -> Array:
    """The method of Applied Statistics 28 (1979), in half angles so that nothing cancels."""
    least = (1 + 0.5 / (jnp.hypot(0.5, kappa) + kappa)) / 2  # The paper's `c`, at the angle 0.
    width = jnp.sqrt(least / 2) * lax.rsqrt(least / 2 + kappa)

    def propose(key: Array) -> tuple[Array, Array]:
        pair = uniform(key, (2, *kappa.shape), kappa.dtype)
        # The proposal is a wrapped Cauchy draw, whose half angle has a Cauchy tangent.
        size = 2 * jnp.arctan2(width, jnp.tan(math.pi * pair.tail[0]))
        c = least + kappa * versine(size)
        return jnp.where(pair.is_lower_half[0], -size, size), pair.value[1] > c * jnp.exp(1 - c)

    return rejection_sample(key, kappa, propose)


@custom_jvp
def _reparameterize(kappa: Array, draw: Array) -> Array:
    """`draw`, with the implicit reparameterization gradient (Figurnov et al., arXiv:1805.08498)."""
    return draw


@_reparameterize.defjvp
def _reparameterize_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    kappa, draw = primals[0], _reparameterize(*primals)
    return draw, tangents[0] * (jnp.sign(draw) * _velocity(kappa, jnp.abs(draw)))


def _velocity(kappa: Array, angle: Array) -> Array:
    """The derivative in `kappa` of a positive `angle` whose CDF stays constant.

    It is the integral from `angle` of the density's derivative, divided by the density at `angle`.
    That may end at 0 or at pi, and takes the way on which the integrand keeps its sign.
    """
    mean_versine = bessel_ratio_complement(kappa)
    nodes, fall = by_precision(kappa, (16, 20), (32, 40))
    # The way out stops where the log-density has fallen so far that no mass is left.
    last = jnp.minimum(versine(angle) + fall / kappa, 2)
    end = lax.stop_gradient(
        masked(versine(angle) > mean_versine, 2 * jnp.arcsin((last / 2) ** 0.5))
    )

    def term(row: Array, kappa: Array, angle: Array, length: Array, mean_versine: Array) -> Array:
        step = length * row[0]
        rise = 2 * jnp.sin(step / 2) * jnp.sin(angle + step / 2)  # That of the versine.
        return row[1] * (mean_versine - versine(angle) - rise) * jnp.exp(-kappa * rise)

    points, weights = np.polynomial.legendre.leggauss(nodes)
    rule = jnp.asarray(np.stack([points + 1, weights], 1) / 2, kappa.dtype)
    return (end - angle) * sum_over_nodes(term, rule, (kappa, angle, end - angle, mean_versine))
