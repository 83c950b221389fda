"""The nearest of many codes to each point.

A matrix product scores all pairs. A point is ambiguous if a second code's score is within rounding
of the best. Only those points are searched again, by their differences from the codes.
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
_CPU_MAX_ELEMENTS, _MAX_ELEMENTS = 2**19, 2**26
_MIN_ROWS = 32  # A chunk of the first search has at least this many points.
_TARGET_ROUNDS = 256  # The second search takes about this many steps at worst, if memory allows.


def nearest_indices(points: Array, codes: Array) -> Array:
    """For `(n, d)` and `(m, d)`, the index of the nearest finite code, and the lowest of a tie."""
    if points.shape[0] == 0:
        return jnp.zeros(0, jnp.int32)
    plain = functools.partial(_search, max_elements=_MAX_ELEMENTS)
    cpu = functools.partial(_search, max_elements=_CPU_MAX_ELEMENTS)
    return tuned(plain, cpu=cpu)(points, codes)


def is_finite_row(x: Array) -> Array:
    """Whether all entries along the last axis are finite. Any other entry times 0 is NaN."""
    return jnp.isfinite(jnp.sum(x * 0, -1))


def _search(points: Array, codes: Array, max_elements: int) -> Array:
    usable = jnp.isfinite(codes).all(1, keepdims=True) & ~_is_duplicate(codes)[:, None]
    # Centring the data makes the scores' rounding errors smaller.
    centre = jnp.sum(masked(usable, codes) / usable.sum(dtype=codes.dtype), 0, keepdims=True)
    centred = masked(usable, codes - centre)
    half_squared_norms = jnp.where(usable.T, jnp.sum(centred * centred, 1)[None] / 2, jnp.inf)
    (indices, ambiguous), _ = map_chunks(
        lambda rows: (_argmin_by_product(rows - centre, centred.T, half_squared_norms), None),
        points,
        max(max_elements // len(codes), _MIN_ROWS),
    )
    num_points = points.shape[0] if isinstance(points.shape[0], int) else 0  # It may be symbolic.
    chunk_size = max(min(max_elements // codes.size, num_points // _TARGET_ROUNDS), 1)
    ambiguous &= is_finite_row(points)
    search_again = functools.partial(_argmin_by_differences, codes=codes)
    return map_selected(search_again, points, ambiguous, indices, chunk_size)


def _argmin_by_product(
    points: Array, codes_transposed: Array, half_squared_norms: Array
) -> tuple[Array, Array]:
    """The indices, and which of them rounding may have changed."""
    (width, num_codes), info = codes_transposed.shape, jnp.finfo(points.dtype)
    # A score is (|x - code|**2 - |x|**2) / 2.
    scores = half_squared_norms - jnp.matmul(points, codes_transposed, precision="highest")
    best = jnp.min(scores, 1, keepdims=True)
    squared_norms = jnp.sum(points * points, 1, keepdims=True)
    # A code that nearly ties is no further from the centre than |x| plus the best distance. That
    # bounds the terms of its score, and so their rounding error.
    term_bound = 4 * (squared_norms + best)
    tolerance = (4 + math.sqrt(width)) * float(info.eps) * 2 * term_bound
    tolerance += math.sqrt(float(info.tiny))
    # Each code within the tolerance adds `num_codes + index`, so one sum both finds the index and
    # tells whether it is the only one. A CPU's `argmin` alone takes far longer.
    tags = jnp.arange(num_codes, 2 * num_codes, dtype=jnp.float32)  # These are exact up to 2**24.
    total = jnp.sum(masked(scores <= best + tolerance, tags[None]), 1)
    is_unique = (total >= num_codes) & (total < 2 * num_codes) & (num_codes < 2**23)
    return masked(is_unique, total - num_codes).astype(jnp.int32), ~is_unique


def _argmin_by_differences(points: Array, codes: Array) -> Array:
    """The indices, at any magnitude. All vectors are halved, so that no difference overflows."""
    offsets = codes[None] / 2 - points[:, None] / 2
    distances = l2_norm(offsets, (2,))
    guess = lax.argmin(distances, 1, jnp.int32)
    min_distance = jnp.min(distances, 1)[:, None, None]
    # From far away all distances round alike. So each code c is compared with the guess g, by
    # |c - x|**2 - |g - x|**2 = (c - g) . ((c - x) + (g - x)), which keeps its digits.
    guessed, scale = jnp.take(codes, guess, 0, mode="clip")[:, None] / 2, pow2_scale(min_distance)
    from_guess = (codes[None] / 2 - guessed) * scale
    terms = from_guess * ((offsets + (guessed - points[:, None] / 2)) * scale)
    gaps = jnp.sum(terms, 2)
    errors = 2 * float(jnp.finfo(gaps.dtype).eps) * jnp.sum(jnp.abs(terms), 2)
    gaps, errors = jnp.where(errors < jnp.inf, gaps, jnp.inf), masked(errors < jnp.inf, errors)
    is_tied = gaps - errors <= jnp.min(gaps + errors, 1, keepdims=True)
    return jnp.where(min_distance[:, 0, 0] == 0, guess, lax.argmax(is_tied, 1, jnp.int32))


def _is_duplicate(codes: Array) -> Array:
    """Which codes equal an earlier one. Each would make all points near it ambiguous.

    Sorting by a fixed projection brings equal codes together. Missing a few costs only time.
    """
    direction = np.linspace(1, 2, codes.shape[1], dtype=codes.dtype)[None] ** 0.5
    order = jnp.argsort(jnp.sum(codes * direction, 1), stable=True)
    ordered = jnp.take(codes, order, 0, mode="clip")
    repeats = jnp.pad((ordered[1:] == ordered[:-1]).all(1), (1, 0))
    return jnp.zeros_like(repeats).at[order].set(repeats, mode="promise_in_bounds")
