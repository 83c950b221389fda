"""Ghost clipping on the factors as they are, neither widened nor rescaled.

This fast path is accurate for ordinary examples. An example that is not finite, is out of range or
nearly cancels falls back to the general code, one at a time, and derivatives take that code too.
Which path an example takes depends on that example alone.
"""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.chunking.selected import map_selected, sum_selected
from fnops._core.dtypes import widen
from fnops._core.values import any_across_vmap, masked, masked_rows
from fnops._sharding.varying import varying_axes
from fnops._tuning.transforms import unless_differentiated
from fnops.loops._gpu.products import precise_einsum
from fnops.loops._materialized import joint_norm
from fnops.loops.factoring import _ghost_clipping as general
from fnops.loops.factoring._factors import FactoredGrad, MixedGrads, Norms, Rows
from fnops.loops.factoring._gram import GramBlock, gram_blocks
from fnops.loops.factoring._outer_products import apply_coefficients, summed_product

_CANCELLATION = 2**-6  # A square below this share of its summands' magnitude has lost digits.
_UNDERFLOW = 2**-74  # Times one Gram matrix, this is far above what underflow in the other loses.
_MAX_SCALE = 2**24  # The square of a row that is scaled up or down by more might be out of range.


class _Hints(NamedTuple):
    is_ordinary: Array  # Whether the fast path's norm of the example is accurate.
    factored_square: Array  # What the factored weights add to its square.


def norms(grads: MixedGrads) -> Norms:
    """As `general.norms`."""
    if not _has_fast_path(grads):
        return general.norms(grads)
    return unless_differentiated(_fast_norms, _general_norms)(_reduce_materialized(grads))


def sums(
    grads: list[FactoredGrad], norms: Norms, scales: Array, dtypes: Sequence[Any]
) -> list[Array]:
    """As `general.sums`."""
    if norms.hints is None:
        return general.sums(grads, norms, scales, dtypes)
    versions = (functools.partial(f, dtypes=dtypes) for f in (_fast_sums, general.sums))
    return unless_differentiated(*versions)(grads, norms, scales)


def _general_norms(grads: MixedGrads) -> Norms:
    value, error, _ = general.norms(grads)
    return Norms(value, error, _Hints(jnp.zeros_like(value, bool), jnp.zeros_like(value)))


def _fast_norms(grads: MixedGrads) -> Norms:
    blocks = _blocks(grads.factored, (grad.parts for grad in grads.factored))
    factored_square = _sum_per_example(block.summands for block in blocks)
    square = sum((norm * norm for norm in grads.materialized), factored_square)
    magnitude = _sum_per_example(
        block.magnitudes + _UNDERFLOW * (jnp.abs(block.left) + jnp.abs(block.right))
        for block in blocks
    )
    accurate = (square > _CANCELLATION * magnitude + _UNDERFLOW) & (square < jnp.inf)
    fast = Norms(jnp.sqrt(jnp.maximum(square, 0)), jnp.zeros_like(square))

    def with_fallback() -> tuple[Norms, Array]:
        """A gradient of 0, which is common under a hinge loss, is told from an underflow first."""
        parts = [rows for grad in grads.factored for rows in grad.parts]
        conditions = [*map(_has_zero_factor, parts), *(norm == 0 for norm in grads.materialized)]
        is_ordinary = accurate | functools.reduce(jnp.logical_and, conditions, square == 0)
        return map_selected(general.norms, grads, ~is_ordinary, fast), is_ordinary

    result, is_ordinary = lax.cond(
        any_across_vmap(~accurate), with_fallback, lambda: (fast, accurate)
    )
    return result._replace(hints=_Hints(is_ordinary, factored_square))


def _fast_sums(
    grads: list[FactoredGrad], norms: Norms, scales: Array, dtypes: Sequence[Any]
) -> list[Array]:
    in_range = (scales == 0) | ((scales > 1 / _MAX_SCALE) & (scales < _MAX_SCALE))
    accurate, clipped = norms.hints.is_ordinary & in_range, _scale(grads, scales)
    if any(x.dtype == jnp.bfloat16 for x in jax.tree.leaves(clipped)):
        # Scaling has rounded the rows. This measures what they will really add to the sum.
        square = _sum_per_example(block.summands for block in _blocks(grads, clipped))
        allowed = norms.hints.factored_square + (general.MAX_OVERSHOOT**2 - 1) * norms.value**2
        accurate &= square <= scales**2 * allowed

    def product(grad: FactoredGrad, parts: list[Rows]) -> Array:
        return summed_product(
            parts, grad.left_size, functools.partial(precise_einsum, grad.precision)
        )

    def with_fallback(grad: FactoredGrad, dtype: Any) -> Array:
        """Each weight has a loop of its own, so that only one wide sum is held at a time."""
        finite = jax.tree.map(functools.partial(masked_rows, scales != 0), grad)
        total = product(grad, *_scale([finite], masked(accurate, scales)))

        def general_sum(selected: tuple, is_wanted: Array) -> Array:
            grad, scales = selected
            return general.sums([grad], None, masked(is_wanted, scales), [total.dtype])[0]

        total = sum_selected(general_sum, (finite, scales), ~accurate & (scales != 0), total)
        return total.astype(dtype)

    return lax.cond(
        any_across_vmap(~accurate),
        lambda: list(map(with_fallback, grads, dtypes)),
        lambda: [
            x.astype(dtype) for x, dtype in zip(map(product, grads, clipped), dtypes, strict=True)
        ],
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


def _has_zero_factor(rows: Rows) -> Array:
    factors = [rows.right] if rows.is_lookup else [rows.left, rows.right]
    return functools.reduce(jnp.logical_or, (jnp.all(x == 0, (1, 2, 3)) for x in factors))


def _scale(grads: Sequence[FactoredGrad], scales: Array) -> list[list[Rows]]:
    """Each weight's rows times `scales`. A product's factors absorb them, and are rounded."""

    def scale(rows: Rows) -> Rows:
        scaled = rows._replace(coefficients=rows.coefficients * scales[:, None, None])
        return scaled if rows.is_lookup else Rows(*apply_coefficients(scaled), rows.coefficients)

    return [list(map(scale, grad.parts)) for grad in grads]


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
