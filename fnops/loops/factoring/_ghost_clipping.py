"""Ghost clipping for factors of any magnitude, however nearly their rows cancel."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from fnops._sharding.varying import varying_axes
from fnops._tuning.hints import materialize
from fnops.loops._materialized import clip_scales, joint_norm
from fnops.loops.factoring._cancellation import ghost_norms
from fnops.loops.factoring._factors import Clipped, MixedGrads
from fnops.loops.factoring._outer_products import summed_product
from fnops.loops.factoring._rescaling import Rescaled, rescale

MAX_OVERSHOOT = 1.005  # Rounding may take a clipped example to this multiple of `max_norm`.


def norms(grads: MixedGrads) -> Array:
    """Each example's norm over all weights."""
    return _norms_and_errors(grads, [rescale(grad.factors) for grad in grads.factored])[0]


def clip(grads: MixedGrads, max_norm: Array, keep: Array | None) -> Clipped:
    """The norms, the clipping scales, and the clipped sum of each factored weight."""
    rescaled = [rescale(grad.factors) for grad in grads.factored]
    norms, errors = _norms_and_errors(grads, rescaled)
    bounds = norms
    if errors:  # Where rows cancel almost fully, the sum's rounding errors count as gradient.
        error = joint_norm(errors, grads.batch_axes).astype(norms.dtype)
        worst_case = (norms + error) / MAX_OVERSHOOT
        bounds = jnp.where((worst_case > norms) & (worst_case < jnp.inf), worst_case, norms)
    scales = materialize(clip_scales(bounds, max_norm, keep))
    pairs = zip(rescaled, grads.factored, strict=True)
    return Clipped(norms, scales, [_scaled_sum(r, grad.left_size, scales) for r, grad in pairs])


def _norms_and_errors(grads: MixedGrads, rescaled: Sequence[Rescaled]) -> tuple[Array, list[Array]]:
    """Weights that are split along the same `shard_map` axes are checked together."""
    weight_norms, errors = [], []
    for axes in dict.fromkeys(varying_axes(grad.scale) for grad in rescaled):
        group = [i for i, grad in enumerate(rescaled) if varying_axes(grad.scale) == axes]
        group_norms, group_errors = ghost_norms(
            [rescaled[i] for i in group], [grads.factored[i].left_size for i in group]
        )
        weight_norms += group_norms
        errors += group_errors
    return joint_norm([*weight_norms, *grads.materialized], grads.batch_axes), errors


def _scaled_sum(grad: Rescaled, left_size: int, scales: Array) -> Array:
    """One weight's sum over the examples, with each example multiplied by its scale."""
    scale = (scales.astype(grad.scale.dtype) * grad.scale)[:, None, None]
    largest = jnp.finfo(scale.dtype).max
    parts = [
        rows._replace(coefficients=jnp.minimum(rows.coefficients * scale, largest))
        for rows in grad.parts
    ]
    # At a lower precision, rounded rows would no longer cancel as they did in the norm.
    return summed_product(parts, left_size, functools.partial(jnp.einsum, precision="highest"))
