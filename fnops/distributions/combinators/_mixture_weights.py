"""The derivative of a mixture's draws in its weights.

A scalar draw keeps its quantile, so its tangent is `-dF(x) / p(x)` (Graves, arXiv:1607.05690). This
moves mass between two components only through values at which draws land. Across a gap between
them the estimate would be biased, so the derivative is NaN.
"""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.autodiff.nondifferentiable import nondifferentiable_zeros
from fnops._core.shapes import same_rank
from fnops._core.values import masked
from fnops._sharding.varying import unify_varying
from fnops._special.arithmetic import scale_tangent
from fnops._special.exponentials import min_exponent

_NEGLIGIBLE_MASS = 1e-5
_NO_GRADIENT = (
    "{}.sample: draws have a gradient in the weights only if the components are built-in, scalar "
    "and continuous; sum over the components with their weights, or pass the weights through "
    "`jax.lax.stop_gradient`"
)


def with_weight_gradient(mixture: Any, draw: Array) -> Array:
    """Adds the derivative in the weights to `draw`, which has those in the components already."""
    if not jnp.issubdtype(draw.dtype, jnp.floating):
        return draw
    weights = mixture._weights()
    if weights.shape[-1] == 1:
        return draw
    if all(d._is_smooth_scalar for d in mixture._parts):
        return _implicit_reparameterization(*unify_varying((draw, weights, mixture)))
    zeros = nondifferentiable_zeros(weights, _NO_GRADIENT.format(type(mixture).__name__)).sum(-1)
    zeros = jnp.expand_dims(zeros, range(-len(mixture.event_shape), 0))
    return jnp.add(*same_rank(draw, zeros.astype(draw.dtype)))


@custom_jvp
def _implicit_reparameterization(draw: Array, weights: Array, mixture: Any) -> Array:
    return draw


@functools.partial(_implicit_reparameterization.defjvp, symbolic_zeros=True)
def _implicit_reparameterization_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (_, _, mixture), (ddraw, dweights, _) = primals, tangents
    draw = _implicit_reparameterization(*primals)
    tangent = jnp.zeros_like(draw) if isinstance(ddraw, SymbolicZero) else ddraw
    if isinstance(dweights, SymbolicZero):
        return draw, tangent
    cdfs = mixture._component_values(lambda d, x: d.cdf(x), draw)
    # The weights' tangents add up to 0, so a term that all cdfs share can be subtracted.
    # That keeps the digits of the upper tail.
    cdfs -= lax.stop_gradient(cdfs).min(-1, keepdims=True)
    inverse_density = jnp.exp(-jnp.maximum(mixture.log_prob(draw), min_exponent(draw)))
    gap = _has_gap(lax.stop_gradient(mixture))[..., None]
    partials, dweights, gap = same_rank(-cdfs * inverse_density[..., None], dweights, gap)
    # Where there is a gap, infinities of both signs turn any tangent but 0 into NaN.
    infinity = masked(gap, jnp.full_like(partials, jnp.inf))
    dweights = dweights.astype(draw.dtype)
    terms = partials * dweights
    terms += scale_tangent(infinity, dweights) + scale_tangent(-infinity, dweights)
    return draw, tangent + terms.sum(-1).astype(draw.dtype)


def _has_gap(mixture: Any) -> Array:
    """Whether fewer than `_NEGLIGIBLE_MASS` of the draws land somewhere between two components."""
    weights, components = mixture._weights(), mixture.components
    weights = jnp.broadcast_to(weights, mixture.batch_shape + weights.shape[-1:])
    tail = jnp.minimum(_NEGLIGIBLE_MASS / weights, 0.5)
    levels = jnp.stack([tail, 1 - tail])
    if isinstance(components, tuple):
        ends = jnp.stack([d.icdf(levels[..., k]) for k, d in enumerate(components)], -1)
    else:
        ends = components.icdf(levels)
    is_negligible = weights < 4 * _NEGLIGIBLE_MASS
    if mixture.categorical.probs is None:
        # A negligible component has a negligible gradient in its logit, so it makes no gap.
        heaviest = jnp.argmax(weights, -1, keepdims=True)[None]
        ends = jnp.where(is_negligible[None], jnp.take_along_axis(ends, heaviest, -1), ends)
    (low, high), (lows, highs) = ends, jnp.sort(ends)
    # Cutting off the tails leaves a small gap even between supports that touch.
    tolerance = 1e-3 * jnp.where(is_negligible, jnp.inf, high - low).min(-1, keepdims=True)
    return (lows[..., 1:] - highs[..., :-1] > tolerance).any(-1)
