"""Norms and clipped sums from the factors as they are, neither widened nor rescaled.

That holds for ordinary examples. Any that is not finite, is out of range or nearly cancels is left
to the careful code, as are all derivatives. Which code an example gets depends on it alone.
"""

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
from fnops.loops.factoring import _careful
from fnops.loops.factoring._multiplied import summed_gradient, weighted
from fnops.loops.factoring._rows import Factored, PairBlock, Rows, pair_blocks

_CANCELLED = 2**-6  # A square below this share of its terms' size has lost too many digits.
_UNDERFLOW = 2**-74  # Relative to one Gram matrix, far above what may underflow in the other.
_LEAST_FACTOR = 2**-24  # Scaled by less, a row's square might underflow.


def norms(weights: Sequence[Factored], others: Sequence[Array], own: frozenset) -> Array:
    """As `_careful.norms`."""
    if not _suits(weights, others, own):
        return _careful.norms(weights, others, own)

    def careful(weights: Sequence[Factored], rest: list[Array]) -> Array:
        return _careful.norms(weights, rest, own)

    def quick(weights: Sequence[Factored], rest: list[Array]) -> Array:
        norms, trusted = _norms(weights, rest)
        return lax.cond(
            any_across_vmap(~trusted),
            lambda: jnp.where(trusted, norms, careful(weights, rest)),
            lambda: norms,
        )

    return unless_differentiated(quick, careful)(weights, _rest(others, own))


def clip(
    weights: Sequence[Factored],
    others: Sequence[Array],
    own: frozenset,
    limit: Array,
    keep: Array | None,
) -> tuple[Array, Array, list[Array]]:
    """As `_careful.clip`."""
    if not _suits(weights, others, own):
        return _careful.clip(weights, others, own, limit, keep)

    def careful(weights: Sequence[Factored], rest: list, limit: Array, keep: Array | None) -> tuple:
        return _careful.clip(weights, rest, own, limit, keep)

    def quick(weights: Sequence[Factored], rest: list, limit: Array, keep: Array | None) -> tuple:
        norms, trusted = _norms(weights, rest)
        factors = _careful.clip_factors(norms, limit, keep)
        clipped = [[_scaled(rows, factors) for rows in w.rows] for w in weights]
        trusted &= (factors == 0) | (factors > _LEAST_FACTOR)
        if any(x.dtype == jnp.bfloat16 for x in jax.tree.leaves(clipped)):
            # Scaling has rounded the rows. This measures what they will really add to the sum.
            square = _total(block.pairs for block in _blocks(weights, clipped))
            trusted &= (
                sum(((factors * x) ** 2 for x in rest), square) <= (_careful.SLACK * limit) ** 2
            )

        def sums(parts: list[list[Rows]]) -> list[Array]:
            return [
                summed_gradient(rows, w.lefts, functools.partial(precise_einsum, w.precision))
                for w, rows in zip(weights, parts, strict=True)
            ]

        def mixed() -> tuple:
            *per_example, doubtful = careful(weights, rest, limit, and_masks(keep, ~trusted))
            ordinary = sums(jax.tree.map(functools.partial(masked_rows, trusted), clipped))
            chosen = map(functools.partial(jnp.where, trusted), (norms, factors), per_example)
            return *chosen, list(map(jnp.add, ordinary, doubtful))

        return lax.cond(any_across_vmap(~trusted), mixed, lambda: (norms, factors, sums(clipped)))

    return unless_differentiated(quick, careful)(weights, _rest(others, own), limit, keep)


def _suits(weights: Sequence[Factored], others: Sequence[Array], own: frozenset) -> bool:
    """Shards that each hold part of a weight would have to agree on the branch to take."""
    arrays = jax.tree.leaves((weights, others))
    precisions = {widen(right).dtype for w in weights for _, right in w.parts}
    precisions |= {x.real.dtype for x in others}
    is_whole = all(varying_axes(x) <= own for x in arrays)
    return bool(weights) and arrays[0].shape[0] != 0 and is_whole and len(precisions) == 1


def _rest(others: Sequence[Array], own: frozenset) -> list[Array]:
    """The other gradients' norm. As operands of a branch, they would be stored in float32."""
    return [_careful.joint_norm(others, own)] if others else []


def _norms(weights: Sequence[Factored], rest: list[Array]) -> tuple[Array, Array]:
    """Each example's norm, and whether it holds."""
    blocks = _blocks(weights, (w.rows for w in weights))
    square = sum((x * x for x in rest), _total(block.pairs for block in blocks))
    size = _total(b.sizes + _UNDERFLOW * (jnp.abs(b.lefts) + jnp.abs(b.rights)) for b in blocks)
    trusted = (square > _CANCELLED * size + _UNDERFLOW) & (square < jnp.inf)

    def is_blank() -> Array:
        """A gradient of 0 is common, as under a hinge loss, and is told from an underflow here."""
        parts = [rows for w in weights for rows in w.rows]
        sides = ([rows.right] if rows.is_lookup else rows[:2] for rows in parts)
        blanks = [functools.reduce(jnp.logical_or, map(_is_zero, own)) for own in sides]
        blank = functools.reduce(jnp.logical_and, [*blanks, *(x == 0 for x in rest)], square == 0)
        return lax.optimization_barrier(blank)  # Or XLA would run this branch every time.

    trusted |= lax.cond(any_across_vmap(square == 0), is_blank, lambda: jnp.zeros_like(trusted))
    return jnp.sqrt(jnp.maximum(square, 0)), trusted


def _is_zero(x: Array) -> Array:
    return jnp.all(x == 0, (1, 2, 3))


def _scaled(rows: Rows, factors: Array) -> Rows:
    """The rows times `factors`. Those of a product take them in, rounded as it will see them."""
    scaled = rows._replace(weights=rows.weights * factors[:, None, None])
    return scaled if rows.is_lookup else Rows(*weighted(scaled), rows.weights)


def _blocks(weights: Sequence[Factored], parts: Iterable[list[Rows]]) -> list[PairBlock]:
    return [
        block
        for w, rows in zip(weights, parts, strict=True)
        for block in pair_blocks(rows, functools.partial(precise_einsum, w.precision))
    ]


def _total(arrays: Iterable[Array]) -> Array:
    """Per example. Arrays of one shape are added first, and so share a kernel."""
    by_shape: dict[tuple, Array] = {}
    for x in arrays:
        by_shape[x.shape] = by_shape[x.shape] + x if x.shape in by_shape else x
    return functools.reduce(jnp.add, (jnp.sum(x, (1, 2, 3)) for x in by_shape.values()))
