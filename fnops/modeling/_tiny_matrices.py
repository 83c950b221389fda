"""Linear algebra written out entry by entry, so that it runs over a whole batch at once."""

import functools

import jax.numpy as jnp
from jax import Array

from fnops.numerics._magnitudes import shrink_for

WIDEST = 4  # Up to this width, a library call for each matrix costs more than its work.


def factored(rows: Array) -> tuple[Array, Array]:
    """`rows` as a lower triangle times an orthonormal basis."""
    basis = _basis(rows)
    return jnp.tril(product(rows, basis.mT)), basis


def product(a: Array, b: Array) -> Array:
    terms = (a[..., :, i, None] * b[..., None, i, :] for i in range(a.shape[-1]))
    return functools.reduce(jnp.add, terms)


def solved(lower: Array, right: Array) -> Array:
    """`inverse(lower) @ right`."""
    rows = []
    for i, row in enumerate(jnp.unstack(right, axis=-2)):
        for j, earlier in enumerate(rows):
            row -= lower[..., i, j, None] * earlier
        rows.append(row / lower[..., i, i, None])
    return jnp.stack(rows, -2)


def _basis(rows: Array) -> Array:
    """By Householder reflections."""
    pending = [list(jnp.unstack(row, axis=-1)) for row in jnp.unstack(rows, axis=-2)]
    basis, mirrors = [], []
    for i in range(len(pending)):
        shrink = shrink_for(functools.reduce(jnp.maximum, map(jnp.abs, pending[i])))
        head, *tail = (x * shrink for x in pending[i])
        head = jnp.where(_dot([head, *tail], [head, *tail]) == 0, 1, head)
        size = jnp.sqrt(_dot([head, *tail], [head, *tail]))
        vector = [head / size, *(x / size for x in tail)]
        mirror = [vector[0] + jnp.where(head < 0, -1, 1), *vector[1:]]
        pending[i + 1 :] = [_reflected(row, mirror)[1:] for row in pending[i + 1 :]]
        for earlier in reversed(mirrors):
            vector = _reflected([jnp.zeros_like(size), *vector], earlier)
        mirrors.append(mirror)
        basis += vector
    return jnp.stack(basis, -1).reshape(rows.shape)


def _reflected(vector: list[Array], mirror: list[Array]) -> list[Array]:
    share = 2 * _dot(vector, mirror) / _dot(mirror, mirror)
    return [x - share * m for x, m in zip(vector, mirror, strict=True)]


def _dot(a: list[Array], b: list[Array]) -> Array:
    return functools.reduce(jnp.add, map(jnp.multiply, a, b))
