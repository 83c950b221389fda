"""Ghost clipping on the factors as they are, neither widened nor rescaled.

This fast path is accurate for ordinary examples. An example that is not finite, is out of range or
nearly cancels falls back to the general code, and so do all derivatives. Which path an example
takes depends on that example alone.
"""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.dtypes import widen
from fnops._core.values import and_masks, any_across_vmap, masked_rows
from fnops._sharding.varying import varying_axes
from fnops._tuning.transforms import unless_differentiated
from fnops.loops._gpu.products import precise_einsum
from fnops.loops._materialized import clip_scales, joint_norm
from fnops.loops.factoring import _ghost_clipping as general
from fnops.loops.factoring._factors import Clipped, FactoredGrad, MixedGrads, Rows
from fnops.loops.factoring._gram import GramBlock, gram_blocks
from fnops.loops.factoring._outer_products import apply_coefficients, summed_product

_CANCELLATION = 2**-6  # A square below this share of its summands' magnitude has lost digits.
_UNDERFLOW = 2**-74  # Times one Gram matrix, this is far above what underflow in the other loses.
_MIN_SCALE = 2**-24  # The square of a row that is scaled by less might underflow.


def norms(grads: MixedGrads) -> Array:
    """As `general.norms`."""
    if not _has_fast_path(grads):
        return general.norms(grads)
    return unless_differentiated(_fast_norms, general.norms)(_reduce_materialized(grads))


def clip(grads: MixedGrads, max_norm: Array, keep: Array | None) -> Clipped:
    """As `general.clip`."""
    if not _has_fast_path(grads):
        return general.clip(grads, max_norm, keep)
    grads = _reduce_materialized(grads)
    return unless_differentiated(_fast_clip, general.clip)(grads, max_norm, keep)


def _fast_norms(grads: MixedGrads) -> Array:
    norms, accurate = _unscaled_norms(grads)
    return lax.cond(
        any_across_vmap(~accurate),
        lambda: jnp.where(accurate, norms, general.norms(grads)),
        lambda: norms,
    )


def _fast_clip(grads: MixedGrads, max_norm: Array, keep: Array | None) -> Clipped:
    norms, accurate = _unscaled_norms(grads)
    scales = clip_scales(norms, max_norm, keep)
    clipped = [[_scale_rows(rows, scales) for rows in grad.parts] for grad in grads.factored]
    accurate &= (scales == 0) | (scales > _MIN_SCALE)
    if any(x.dtype == jnp.bfloat16 for x in jax.tree.leaves(clipped)):
        # Scaling has rounded the rows. This measures what they will really add to the sum.
        square = _sum_per_example(block.summands for block in _blocks(grads.factored, clipped))
        square = sum(((scales * norm) ** 2 for norm in grads.materialized), square)
        accurate &= square <= (general.MAX_OVERSHOOT * max_norm) ** 2

    def sums(clipped: list[list[Rows]]) -> list[Array]:
        return [
            summed_product(parts, grad.left_size, functools.partial(precise_einsum, grad.precision))
            for grad, parts in zip(grads.factored, clipped, strict=True)
        ]

    def with_fallback() -> Clipped:
        fallback = general.clip(grads, max_norm, and_masks(keep, ~accurate))
        fast_sums = sums(jax.tree.map(functools.partial(masked_rows, accurate), clipped))
        return Clipped(
            jnp.where(accurate, norms, fallback.norms),
            jnp.where(accurate, scales, fallback.scales),
            list(map(jnp.add, fast_sums, fallback.sums)),
        )

    return lax.cond(
        any_across_vmap(~accurate), with_fallback, lambda: Clipped(norms, scales, sums(clipped))
    )


def _has_fast_path(grads: MixedGrads) -> bool:
    """It needs factors, examples, one precision, and weights that `shard_map` does not split.

    Shards that each hold part of a weight would have to agree on the branch to take.
    """
    arrays = jax.tree.leaves(grads)
    dtypes = {widen(right).dtype for grad in grads.factored for _, right in grad.factors}
    dtypes |= {x.real.dtype for x in grads.materialized}
    is_unsplit = all(varying_axes(x) <= grads.batch_axes for x in arrays)
    return bool(grads.factored) and arrays[0].shape[0] != 0 and is_unsplit and len(dtypes) == 1


def _reduce_materialized(grads: MixedGrads) -> MixedGrads:
    """Replaces the materialized gradients by their norm. A branch would store them in float32."""
    if not grads.materialized:
        return grads
    norm = joint_norm(grads.materialized, grads.batch_axes)
    return dataclasses.replace(grads, materialized=[norm])


def _unscaled_norms(grads: MixedGrads) -> tuple[Array, Array]:
    """Each example's norm, and whether it is accurate."""
    blocks = _blocks(grads.factored, (grad.parts for grad in grads.factored))
    square = _sum_per_example(block.summands for block in blocks)
    square = sum((norm * norm for norm in grads.materialized), square)
    magnitude = _sum_per_example(
        block.magnitudes + _UNDERFLOW * (jnp.abs(block.left) + jnp.abs(block.right))
        for block in blocks
    )
    accurate = (square > _CANCELLATION * magnitude + _UNDERFLOW) & (square < jnp.inf)

    def is_exactly_zero() -> Array:
        """Tells a gradient of 0, which is common under a hinge loss, from an underflow."""
        parts = [rows for grad in grads.factored for rows in grad.parts]
        conditions = [*map(_has_zero_factor, parts), *(norm == 0 for norm in grads.materialized)]
        is_zero = functools.reduce(jnp.logical_and, conditions, square == 0)
        return lax.optimization_barrier(is_zero)  # Otherwise XLA would run this branch every time.

    any_zero = any_across_vmap(square == 0)
    accurate |= lax.cond(any_zero, is_exactly_zero, lambda: jnp.zeros_like(accurate))
    return jnp.sqrt(jnp.maximum(square, 0)), accurate


def _has_zero_factor(rows: Rows) -> Array:
    factors = [rows.right] if rows.is_lookup else [rows.left, rows.right]
    return functools.reduce(jnp.logical_or, (jnp.all(x == 0, (1, 2, 3)) for x in factors))


def _scale_rows(rows: Rows, scales: Array) -> Rows:
    """The rows times `scales`. A product's factors absorb them, rounded as it will see them."""
    scaled = rows._replace(coefficients=rows.coefficients * scales[:, None, None])
    return scaled if rows.is_lookup else Rows(*apply_coefficients(scaled), rows.coefficients)


def _blocks(grads: Sequence[FactoredGrad], parts: Iterable[list[Rows]]) -> list[GramBlock]:
    """The Gram blocks of all weights, from each one's `parts` at its own precision."""
    return [
        block
        for grad, rows in zip(grads, parts, strict=True)
        for block in gram_blocks(rows, functools.partial(precise_einsum, grad.precision))
    ]


def _sum_per_example(arrays: Iterable[Array]) -> Array:
    """Arrays of one shape are added first, so that they share one reduction kernel."""
    by_shape: dict[tuple, Array] = {}
    for x in arrays:
        by_shape[x.shape] = by_shape[x.shape] + x if x.shape in by_shape else x
    return functools.reduce(jnp.add, (jnp.sum(x, (1, 2, 3)) for x in by_shape.values()))
