"""`orthonormalize` unrolled entry by entry, so that each step runs over the whole batch."""

import functools

import jax.numpy as jnp
from jax import Array

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.values import masked
from fnops._special.magnitudes import pow2_scale

MAX_UNROLLED_WIDTH = 4  # Up to this width, a library call for each matrix costs more than its work.

Vector = list[Array]  # Each entry has the batch's shape.


def _householder_basis(rows: list[Vector]) -> list[Vector]:
    """Each step normalizes the first row, and reflects the others to drop its direction."""
    basis, reflectors = [], []
    while rows:
        scale = pow2_scale(functools.reduce(jnp.maximum, map(jnp.abs, rows[0])))
        head, *tail = (x * scale for x in rows[0])
        head = jnp.where(_dot([head, *tail], [head, *tail]) == 0, 1, head)  # For a row of zeros.
        norm = jnp.sqrt(_dot([head, *tail], [head, *tail]))
        unit = [head / norm, *(x / norm for x in tail)]
        reflector = [unit[0] + jnp.where(head < 0, -1, 1), *unit[1:]]
        rows = [_reflect(row, reflector)[1:] for row in rows[1:]]
        for earlier in reversed(reflectors):  # This leads back to the original coordinates.
            unit = _reflect([jnp.zeros_like(norm), *unit], earlier)
        reflectors.append(reflector)
        basis.append(unit)
    return basis


@custom_jvp
def unrolled_basis(rows: Array) -> Array:
    """The basis that Gram-Schmidt gives, signs included."""
    entries = [x[..., None] for unit in _householder_basis(_unstack(rows)) for x in unit]
    index = jnp.expand_dims(jnp.arange(len(entries)), range(rows.ndim - 2))
    # This is not `jnp.stack`, since XLA could fuse all the work into that and redo it per entry.
    flat = entries[0]
    for i, entry in enumerate(entries[1:], 1):
        flat = jnp.where(index == i, entry, flat)
    return flat.reshape(rows.shape)


@unrolled_basis.defjvp
def _unrolled_basis_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The rule of `_lq_jvp`, row by row. `solved` is `inverse(lower) @ drows`."""
    (rows,), (drows,) = primals, tangents
    value = unrolled_basis(rows)
    basis, solved, dbasis_entries = _unstack(value), [], []
    for i, (row, drow) in enumerate(zip(_unstack(rows), _unstack(drows), strict=True)):
        if i == len(row) - 1:  # The other rows of a square basis determine its last, up to sign.
            coefficients = [_dot(earlier, basis[i]) for earlier in solved]
            dbasis_entries += _subtract([jnp.zeros_like(x) for x in row], coefficients, basis[:i])
            break
        *lower, pivot = (_dot(row, unit) for unit in basis[: i + 1])
        drow = _subtract([masked(pivot != 0, x) for x in drow], lower, solved)
        solved.append([x / jnp.where(pivot == 0, 1, pivot) for x in drow])
        triangular = [_dot(solved[i], basis[j]) + _dot(solved[j], basis[i]) for j in range(i)]
        triangular.append(_dot(solved[i], basis[i]))
        dbasis_entries += _subtract(solved[i], triangular, basis[: i + 1])
    return value, jnp.stack(dbasis_entries, -1).reshape(rows.shape)


def _unstack(rows: Array) -> list[Vector]:
    *batch, num_rows, width = rows.shape
    entries = jnp.unstack(rows.reshape(*batch, num_rows * width), axis=-1)
    return [list(entries[i * width : (i + 1) * width]) for i in range(num_rows)]


def _reflect(vector: Vector, reflector: Vector) -> Vector:
    coefficient = 2 * _dot(vector, reflector) / _dot(reflector, reflector)
    return _subtract(vector, [coefficient], [reflector])


def _subtract(vector: Vector, coefficients: list[Array], others: list[Vector]) -> Vector:
    """`vector - coefficients @ others`."""
    for coefficient, other in zip(coefficients, others, strict=True):
        vector = [x - coefficient * y for x, y in zip(vector, other, strict=True)]
    return vector


def _dot(a: Vector, b: Vector) -> Array:
    return functools.reduce(jnp.add, map(jnp.multiply, a, b))
