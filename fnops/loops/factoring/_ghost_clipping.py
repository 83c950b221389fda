"""Ghost clipping for factors of any magnitude, however nearly their rows cancel."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from fnops._sharding.varying import varying_axes
from fnops.loops._materialized import joint_norm
from fnops.loops.factoring._cancellation import ghost_norms
from fnops.loops.factoring._factors import FactoredGrad, MixedGrads, Norms
from fnops.loops.factoring._outer_products import summed_product
from fnops.loops.factoring._rescaling import Rescaled, rescale

MAX_OVERSHOOT = 1.005  # Rounding may take a clipped example to this multiple of `max_norm`.


def norms(grads: MixedGrads) -> Norms:
    """Weights that are split along the same `shard_map` axes are checked together."""
    rescaled, weight_norms, errors = [rescale(grad.factors) for grad in grads.factored], [], []
    for axes in dict.fromkeys(varying_axes(grad.scale) for grad in rescaled):
        group = [i for i, grad in enumerate(rescaled) if varying_axes(grad.scale) == axes]
        group_norms, group_errors = ghost_norms(
            [rescaled[i] for i in group], [grads.factored[i].left_size for i in group]
        )
        weight_norms += group_norms
        errors += group_errors
    value = joint_norm([*weight_norms, *grads.materialized], grads.batch_axes)
    error = joint_norm(errors, grads.batch_axes) if errors else jnp.zeros_like(value)
    return Norms(value, error.astype(value.dtype))


def sums(
    grads: list[FactoredGrad], _: Norms | None, scales: Array, dtypes: Sequence[Any]
) -> list[Array]:
    """Each weight's `sum(scales * gradients)`, as (group, left, right). A 0 masks even a NaN."""
    return [
        _scaled_sum(rescale(grad.factors), grad.left_size, scales).astype(dtype)
        for grad, dtype in zip(grads, dtypes, strict=True)
    ]


def clipping_bound(norms: Norms) -> Array:
    """What to clip by. Where rows cancel almost fully, rounding errors count as gradient."""
    worst_case = (norms.value + norms.error) / MAX_OVERSHOOT
    return jnp.where((worst_case > norms.value) & (worst_case < jnp.inf), worst_case, norms.value)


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
