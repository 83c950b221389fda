"""Ghost norms that stay accurate where rows nearly cancel, as in a siamese network.

The sum over pairs of rows has an error relative to the rows' own squares. Where that sum is much
smaller than those squares, the example's gradient is multiplied out instead.
"""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from fnops._core.chunking.selected import map_selected
from fnops._core.dtypes import widen_alike
from fnops._special.arithmetic import safe_sqrt
from fnops.loops.factoring._factors import Rows
from fnops.loops.factoring._gram import squared_norms
from fnops.loops.factoring._outer_products import per_example_products
from fnops.loops.factoring._rescaling import Rescaled

_CANCELLATION = 2**-8  # A square below this share of its summands' magnitude has lost digits.
# A row is rounded with its coefficient, in its product and in the sum, here and in the norm.
_ROUNDINGS_PER_ROW = 4


def ghost_norms(
    grads: Sequence[Rescaled], left_sizes: Sequence[int]
) -> tuple[list[Array], list[Array]]:
    """Each weight's per-example norms, and a list of at most one per-example error.

    The error is there if any weight has rows that can cancel. It says how far rounding may take the
    product of the factors from the true gradient.
    """
    sums = [squared_norms(grad.parts) for grad in grads]
    squares, errors = [square for square, _ in sums], []
    can_cancel = [i for i, grad in enumerate(grads) if _num_rows(grad) > 1]
    if can_cancel and squares[0].shape != (0,):
        constants = lax.stop_gradient([(grads[i], *sums[i]) for i in can_cancel])
        cancelled, error = _detect_cancellation(constants)
        errors.append(error)
        exact_squares = _materialized_squares(
            [grad for grad, *_ in constants], [left_sizes[i] for i in can_cancel], cancelled
        )
        for i, exact in zip(can_cancel, exact_squares, strict=True):
            exact += squares[i] - lax.stop_gradient(squares[i])  # It takes the ghost's derivatives.
            squares[i] = jnp.where(cancelled, exact, squares[i])
    norms = [
        grad.scale * safe_sqrt(jnp.maximum(square, 0)) + grad.nonfinite
        for grad, square in zip(grads, squares, strict=True)
    ]
    return norms, errors


def _num_rows(grad: Rescaled) -> int:
    return sum(rows.coefficients.shape[2] for rows in grad.parts)


def _detect_cancellation(weights: Sequence[tuple[Rescaled, Array, Array]]) -> tuple[Array, Array]:
    """Which examples cancel, and their products' errors, over all these weights together.

    Each weight comes as its factors and the two results of `squared_norms`.
    """
    scales = [jnp.where(magnitude > 0, grad.scale, 0) for grad, _, magnitude in weights]
    info = jnp.finfo(scales[0].dtype)
    scales = widen_alike(*scales)
    max_scale = jnp.maximum(functools.reduce(jnp.maximum, scales), float(info.tiny))
    relative_sums = (
        (scale / max_scale)[:, None] ** 2 * jnp.stack(sums, 1).astype(max_scale.dtype)
        for scale, (_, *sums) in zip(scales, weights, strict=True)
    )
    square, magnitude = functools.reduce(jnp.add, relative_sums).T
    cancelled = square < _CANCELLATION * magnitude
    return cancelled, max_scale * (_ROUNDINGS_PER_ROW * float(info.eps) * jnp.sqrt(magnitude))


def _materialized_squares(
    grads: Sequence[Rescaled], left_sizes: Sequence[int], selected: Array
) -> list[Array]:
    """Multiplies out the `selected` examples, one at a time. The others cost nothing."""

    def squares(weights: list[list[Rows]]) -> list[Array]:
        pairs = zip(weights, left_sizes, strict=True)
        products = (per_example_products(*_compact(*pair), "highest") for pair in pairs)
        return [jnp.sum(product * product, (1, 2, 3)) for product in products]

    zeros = [jnp.zeros_like(grad.scale) for grad in grads]
    return map_selected(squares, [grad.parts for grad in grads], selected, zeros)


def _compact(parts: list[Rows], left_size: int) -> tuple[list[Rows], int]:
    """A table that is only looked up has the same norm without the rows that are not."""
    if not parts[-1].is_lookup:
        return parts, left_size
    ids = parts[0].left
    first_with_same_id = lax.argmax(ids[..., :, None] == ids[..., None, :], 3, jnp.int32)
    return [parts[0]._replace(left=first_with_same_id)], ids.shape[-1]
