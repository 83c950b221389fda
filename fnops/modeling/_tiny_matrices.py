"""Orthonormal bases written out entry by entry, so that each step runs over the whole batch."""

import functools

import jax.numpy as jnp
from jax import Array

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import masked
from fnops._special.magnitudes import pow2_scale

WIDEST = 4  # Up to this width, a library call for each matrix costs more than its work.

Vector = list[Array]  # Each entry has the batch's shape.


@custom_jvp
def basis(rows: Array) -> Array:
    """Gram-Schmidt's rows and signs."""
    entries = [x[..., None] for unit in _householder(_vectors(rows)) for x in unit]
    place = jnp.expand_dims(jnp.arange(len(entries)), range(rows.ndim - 2))
    # Given `stack`, XLA can fuse all of the work into it, and redo that work for each entry.
    flat = entries[0]
    for i, entry in enumerate(entries[1:], 1):
        flat = jnp.where(place == i, entry, flat)
    return flat.reshape(rows.shape)


@basis.defjvp
def _basis_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """With `rows = lower @ basis`, `relative` is `inverse(lower) @ move`, found row by row."""
    (rows,), (move,) = primals, tangents
    value = basis(rows)
    units, relative, turns = _vectors(value), [], []
    for i, (row, step) in enumerate(zip(_vectors(rows), _vectors(move), strict=True)):
        if i == len(row) - 1:  # The other rows of a square basis settle its last, up to sign.
            shares = [_dot(earlier, units[i]) for earlier in relative]
            turns += _less([jnp.zeros_like(x) for x in row], shares, units[:i])
            break
        *lower, diagonal = (_dot(row, unit) for unit in units[: i + 1])
        step = _less([masked(diagonal != 0, x) for x in step], lower, relative)
        relative.append([x / jnp.where(diagonal == 0, 1, diagonal) for x in step])
        stretch = [_dot(relative[i], units[j]) + _dot(relative[j], units[i]) for j in range(i)]
        turns += _less(relative[i], [*stretch, _dot(relative[i], units[i])], units[: i + 1])
    return value, jnp.stack(turns, -1).reshape(rows.shape)


def _vectors(rows: Array) -> list[Vector]:
    *batch, count, width = rows.shape
    entries = jnp.unstack(rows.reshape(*batch, count * width), axis=-1)
    return [list(entries[i * width : (i + 1) * width]) for i in range(count)]


def _householder(rows: list[Vector]) -> list[Vector]:
    units, mirrors = [], []
    while rows:
        shrink = pow2_scale(functools.reduce(jnp.maximum, map(jnp.abs, rows[0])))
        head, *tail = (x * shrink for x in rows[0])
        head = jnp.where(_dot([head, *tail], [head, *tail]) == 0, 1, head)
        size = jnp.sqrt(_dot([head, *tail], [head, *tail]))
        unit = [head / size, *(x / size for x in tail)]
        mirror = [unit[0] + jnp.where(head < 0, -1, 1), *unit[1:]]
        rows = [_reflected(row, mirror)[1:] for row in rows[1:]]
        for earlier in reversed(mirrors):
            unit = _reflected([jnp.zeros_like(size), *unit], earlier)
        mirrors.append(mirror)
        units.append(unit)
    return units


def _reflected(vector: Vector, mirror: Vector) -> Vector:
    return _less(vector, [2 * _dot(vector, mirror) / _dot(mirror, mirror)], [mirror])


def _less(vector: Vector, shares: list[Array], others: list[Vector]) -> Vector:
    """`vector`, less a share of each of the others."""
    for share, other in zip(shares, others, strict=True):
        vector = [x - share * y for x, y in zip(vector, other, strict=True)]
    return vector


def _dot(a: Vector, b: Vector) -> Array:
    return functools.reduce(jnp.add, map(jnp.multiply, a, b))
