"""The nearest of many codes to each point.

A matrix product scores all pairs. Where a second code's score is within rounding of the best, the
point's row is searched again by differences.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fnops._core.chunking.chunks import map_chunks
from fnops._core.chunking.selected import map_selected
from fnops._core.values import masked
from fnops._special.magnitudes import pow2_scale
from fnops._special.norms.scaled_norm import l2_norm
from fnops._tuning.choice import tuned

# How many scores or differences exist at once. A CPU's should stay in its cache.
_CPU_BLOCK, _BLOCK = 2**19, 2**26
_MOST_ROUNDS = 256  # Of the second search, as far as the block allows.


def nearest(points: Array, codes: Array) -> Array:
    """For `(n, d)` and `(m, d)`, the index of the nearest finite code, and the lowest of a tie."""
    if points.shape[0] == 0:
        return jnp.zeros(0, jnp.int32)
    cpu, plain = (functools.partial(_in_blocks, block) for block in (_CPU_BLOCK, _BLOCK))
    return tuned(plain, cpu=cpu)(points, codes)


def _in_blocks(block: int, points: Array, codes: Array) -> Array:
    usable = jnp.isfinite(codes).all(1, keepdims=True) & ~_repeats(codes)[:, None]
    centre = jnp.sum(masked(usable, codes) / usable.sum(dtype=codes.dtype), 0, keepdims=True)
    centred = masked(usable, codes - centre)
    halves = jnp.where(usable.T, jnp.sum(centred * centred, 1)[None] / 2, jnp.inf)
    (indices, doubtful), _ = map_chunks(
        lambda rows: (_by_product(rows - centre, centred.T, halves), None),
        points,
        max(block // len(codes), 32),
    )
    count = points.shape[0] if isinstance(points.shape[0], int) else 0
    size = max(min(block // codes.size, count // _MOST_ROUNDS), 1)
    doubtful &= jnp.isfinite(jnp.sum(points * 0, 1))
    return map_selected(lambda rows: _by_differences(rows, codes), points, doubtful, indices, size)


def _repeats(codes: Array) -> Array:
    """Codes that equal an earlier one, and would put all its points in doubt. It may miss some."""
    weights = np.linspace(1, 2, codes.shape[1], dtype=codes.dtype)[None] ** 0.5
    order = jnp.argsort(jnp.sum(codes * weights, 1), stable=True)
    ordered = jnp.take(codes, order, 0, mode="clip")
    repeats = jnp.pad((ordered[1:] == ordered[:-1]).all(1), (1, 0))
    return jnp.zeros_like(repeats).at[order].set(repeats, mode="promise_in_bounds")


def _by_product(points: Array, columns: Array, halves: Array) -> tuple[Array, Array]:
    """The indices, and which of them rounding may have changed."""
    (width, count), info = columns.shape, jnp.finfo(points.dtype)
    scores = halves - jnp.matmul(points, columns, precision="highest")  # (distance² - |x|²) / 2
    best, square = jnp.min(scores, 1, keepdims=True), jnp.sum(points * points, 1, keepdims=True)
    # A rival is no further from the centre than |x| + distance, which bounds its score's terms.
    reach = 4 * (square + best)
    slack = (4 + math.sqrt(width)) * float(info.eps) * 2 * reach + math.sqrt(float(info.tiny))
    # One sum finds the index and counts the rivals. A CPU's `argmin` alone takes far longer.
    codes = jnp.arange(count, 2 * count, dtype=jnp.float32)  # Exact up to 2**24.
    total = jnp.sum(masked(scores <= best + slack, codes[None]), 1)
    sure = (total >= count) & (total < 2 * count) & (count < 2**23)
    return masked(sure, total - count).astype(jnp.int32), ~sure


def _by_differences(points: Array, codes: Array) -> Array:
    offsets = codes[None] / 2 - points[:, None] / 2  # Halved, so that they cannot overflow.
    distances = l2_norm(offsets, (2,))
    first = lax.argmin(distances, 1, jnp.int32)
    least = jnp.min(distances, 1)[:, None, None]
    # From far away all distances round alike. Their gaps to that of the first pick do not.
    pick, shrink = jnp.take(codes, first, 0, mode="clip")[:, None] / 2, pow2_scale(least)
    terms = (codes[None] / 2 - pick) * shrink * ((offsets + (pick - points[:, None] / 2)) * shrink)
    gaps = jnp.sum(terms, 2)
    errors = 2 * float(jnp.finfo(gaps.dtype).eps) * jnp.sum(jnp.abs(terms), 2)
    gaps, errors = jnp.where(errors < jnp.inf, gaps, jnp.inf), masked(errors < jnp.inf, errors)
    tied = gaps - errors <= jnp.min(gaps + errors, 1, keepdims=True)
    return jnp.where(least[:, 0, 0] == 0, first, lax.argmax(tied, 1, jnp.int32))
