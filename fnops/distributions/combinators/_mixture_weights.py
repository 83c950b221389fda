"""The derivative of a mixture's draws in its weights.

A scalar draw moves so that it keeps its quantile (Graves, arXiv:1607.05690): by `-dF(x) / p(x)`.
That carries mass from one component to another only through values at which draws land.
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
from fnops._special.exact import to_bits
from fnops._special.exponentials import min_exponent
from fnops._special.products import scale_tangent

_RARE = 1e-5
_NO_GRADIENT = (
    "{}.sample: draws have a gradient in the weights only if the components are built-in, scalar "
    "and continuous; sum over the components with their weights, or pass the weights through "
    "`jax.lax.stop_gradient`"
)


def with_weight_gradient(mixture: Any, draw: Array) -> Array:
    """`draw`, which already has its derivatives in the components' parameters."""
    if not jnp.issubdtype(draw.dtype, jnp.floating):
        return draw
    weights, components = mixture._weights(), mixture.components
    if weights.shape[-1] == 1:
        return draw
    if all(
        d._is_smooth_scalar for d in (components if isinstance(components, tuple) else [components])
    ):
        return _keeping_its_quantile(*unify_varying((draw, weights, mixture)))
    zeros = nondifferentiable_zeros(weights, _NO_GRADIENT.format(type(mixture).__name__)).sum(-1)
    zeros = jnp.expand_dims(zeros, range(-len(mixture.event_shape), 0))
    return jnp.add(*same_rank(draw, zeros.astype(draw.dtype)))


@custom_jvp
def _keeping_its_quantile(draw: Array, weights: Array, mixture: Any) -> Array:
    return draw


@functools.partial(_keeping_its_quantile.defjvp, symbolic_zeros=True)
def _keeping_its_quantile_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    draw, mixture, (ddraw, dweights, _) = _keeping_its_quantile(*primals), primals[2], tangents
    total = jnp.zeros_like(draw) if isinstance(ddraw, SymbolicZero) else ddraw
    if isinstance(dweights, SymbolicZero):
        return draw, total
    cdfs = mixture._each(lambda d, x: d.cdf(x), draw)
    # The weights' changes add up to 0. Taking a common part off keeps the upper tail's digits.
    cdfs -= lax.stop_gradient(cdfs).min(-1, keepdims=True)
    spacing = jnp.exp(-jnp.maximum(mixture.log_prob(draw), min_exponent(draw)))
    gap = _has_a_gap(lax.stop_gradient(mixture))[..., None]
    speeds, dweights, gap = same_rank(-cdfs * spacing[..., None], dweights, gap)
    # Infinities of both signs make NaN of any change but 0.
    unknown = masked(gap, jnp.full_like(speeds, jnp.inf))
    dweights = dweights.astype(draw.dtype)
    change = speeds * dweights + (
        scale_tangent(unknown, dweights) + scale_tangent(-unknown, dweights)
    )
    return draw, total + change.sum(-1).astype(draw.dtype)


def _has_a_gap(mixture: Any) -> Array:
    """Whether fewer than `_RARE` of the draws land in some range between two components."""
    weights, components = mixture._weights(), mixture.components
    weights = jnp.broadcast_to(weights, mixture.batch_shape + weights.shape[-1:])
    tail = jnp.minimum(_RARE / weights, 0.5)
    levels = jnp.stack([tail, 1 - tail])
    if isinstance(components, tuple):
        ends = jnp.stack([_quantile(d, levels[..., k]) for k, d in enumerate(components)], -1)
    else:
        ends = _quantile(components, levels)
    is_light = weights < 4 * _RARE
    if mixture.categorical.probs is None:  # The gradient in a light component's logit is as light.
        heaviest = jnp.argmax(weights, -1, keepdims=True)[None]
        ends = jnp.where(is_light[None], jnp.take_along_axis(ends, heaviest, -1), ends)
    (low, high), (lows, highs) = ends, jnp.sort(ends)
    # Between supports that touch, the two tails leave a sliver.
    sliver = 1e-3 * jnp.where(is_light, jnp.inf, high - low).min(-1, keepdims=True)
    return (lows[..., 1:] - highs[..., :-1] > sliver).any(-1)


def _quantile(d: Any, levels: Array) -> Array:
    """By bisection on the bits of a float, which rise with its size."""
    largest = to_bits(jnp.full_like(levels, jnp.finfo(levels.dtype).max))

    def as_float(bits: Array) -> Array:
        size = lax.bitcast_convert_type(jnp.abs(bits), levels.dtype)
        return jnp.where(bits < 0, -size, size)

    def halved(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] >> 1) + (ends[1] >> 1)
        is_below = d.cdf(as_float(middle)).astype(levels.dtype) < levels
        return jnp.where(is_below, middle, ends[0]), jnp.where(is_below, ends[1], middle)

    return as_float(lax.fori_loop(0, jnp.finfo(levels.dtype).bits, halved, (-largest, largest))[1])
