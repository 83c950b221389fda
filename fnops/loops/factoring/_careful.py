"""Norms and clipped sums from factors of any size, however nearly their rows cancel.

`others` are the gradients that are not factored, or their norms. `own` are the `shard_map` axes
along which the examples differ.
"""

import functools
import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from fnops._core.dtypes import widen_alike
from fnops._core.values import and_masks, masked
from fnops._sharding.varying import varying_axes
from fnops._special.norms.reduction import Reduction
from fnops._special.norms.scaled_norm import scaled_norm
from fnops._special.quotients import safe_reciprocal
from fnops._tuning.hints import materialize
from fnops.loops.factoring._cancellation import factored_norms
from fnops.loops.factoring._multiplied import summed_gradient
from fnops.loops.factoring._rows import Balanced, Factored, balanced

SLACK = 1.005  # Rounding may take an example this far over the limit.


def norms(weights: Sequence[Factored], others: Sequence[Array], own: frozenset) -> Array:
    """Each example's norm."""
    return _norms_and_errors(weights, [balanced(w.parts) for w in weights], others, own)[0]


def clip(
    weights: Sequence[Factored],
    others: Sequence[Array],
    own: frozenset,
    limit: Array,
    keep: Array | None,
) -> tuple[Array, Array, list[Array]]:
    """The norms, what each gradient is multiplied by, and each factored weight's clipped sum."""
    held = [balanced(w.parts) for w in weights]
    norms, errors = _norms_and_errors(weights, held, others, own)
    bounds = norms
    if errors:  # Where rows cancel almost fully, the sum's rounding errors count as gradient.
        spoiled = (norms + joint_norm(errors, own).astype(norms.dtype)) / SLACK
        bounds = jnp.where((spoiled > norms) & (spoiled < jnp.inf), spoiled, norms)
    factors = materialize(clip_factors(bounds, limit, keep))
    return (
        norms,
        factors,
        [_summed(f, w.lefts, factors) for f, w in zip(held, weights, strict=True)],
    )


def clip_factors(norms: Array, limit: Array, keep: Array | None) -> Array:
    """What each example's gradient is multiplied by: 0 if it is masked or not finite."""
    finite = norms < jnp.inf
    over = finite & ~(norms <= limit)  # A limit of NaN spreads.
    factors = jnp.where(over, masked(over, limit) * safe_reciprocal(masked(over, norms)), 1)
    return masked(and_masks(keep, finite), factors)


def joint_norm(arrays: Sequence[Array], own: frozenset) -> Array:
    """For each index of axis 0, the norm over all the arrays."""
    parts = widen_alike(*(x.reshape(x.shape[0], math.prod(x.shape[1:])) for x in arrays))
    # A weight may be split along a mesh axis that the loss has summed over.
    splits = (tuple(sorted(varying_axes(x) - own, key=str)) for x in parts)
    return scaled_norm(parts, Reduction((1,), tuple(splits))).value[:, 0]


def _norms_and_errors(
    weights: Sequence[Factored], held: Sequence[Balanced], others: Sequence[Array], own: frozenset
) -> tuple[Array, list[Array]]:
    parts, errors = [], []
    for axes in dict.fromkeys(varying_axes(f.scale) for f in held):
        alike = [i for i, f in enumerate(held) if varying_axes(f.scale) == axes]
        found = factored_norms([held[i] for i in alike], [weights[i].lefts for i in alike])
        parts, errors = parts + found[0], errors + found[1]
    return joint_norm([*parts, *others], own), errors


def _summed(held: Balanced, lefts: int, factors: Array) -> Array:
    scale = (factors.astype(held.scale.dtype) * held.scale)[:, None, None]
    parts = [
        rows._replace(weights=jnp.minimum(rows.weights * scale, jnp.finfo(scale.dtype).max))
        for rows in held.parts
    ]
    # At a lower precision, rounded rows would no longer cancel as they did in the norm.
    return summed_gradient(parts, lefts, functools.partial(jnp.einsum, precision="highest"))
