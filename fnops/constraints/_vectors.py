"""Sets of vectors and matrices."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from fnops import bijectors
from fnops._core.dtypes import widen
from fnops._core.errors import ArgumentError
from fnops._core.values import sum_tolerance
from fnops.bijectors import _ordered
from fnops.constraints._constraint import BuiltIn, Constraint


class _OfEvents(BuiltIn):
    def _constrain(self, u: Array) -> Array:
        return self.bijector()._forward_inside(u)[0]


class Simplex(_OfEvents):
    """Vectors of shares, which are not negative and sum to 1.

    Examples:
        >>> print(fnops.constraints.simplex.contains([[0.25, 0.75], [0.5, 0.75]]))
        [ True False]
    """

    event_ndims: ClassVar = 1

    def bijector(self) -> bijectors.Bijector:
        return bijectors.Simplex()

    def _contains(self, x: Array) -> Array:
        return (x >= 0).all(-1) & (jnp.abs(widen(x).sum(-1) - 1) <= sum_tolerance(x))

    def _extent(self) -> tuple[float, float]:
        return 0.0, 1.0

    def __repr__(self) -> str:
        return "simplex"


class Ordered(_OfEvents):
    """Vectors of finite numbers, each above the one before.

    Examples:
        >>> print(fnops.constraints.ordered.contains([[-1.0, 2.0], [2.0, 2.0]]))
        [ True False]
    """

    event_ndims: ClassVar = 1

    def bijector(self) -> bijectors.Bijector:
        return bijectors.Ordered()

    def _contains(self, x: Array) -> Array:
        return jnp.isfinite(x).all(-1) & (x[..., 1:] > x[..., :-1]).all(-1)

    def __repr__(self) -> str:
        return "ordered"


class PositiveOrdered(Ordered):
    """Ordered vectors whose entries are above 0.

    Examples:
        >>> print(fnops.constraints.positive_ordered.contains([[1.0, 2.0], [-1.0, 2.0]]))
        [ True False]
    """

    def bijector(self) -> bijectors.Bijector:
        return _ordered.PositiveOrdered()

    def _contains(self, x: Array) -> Array:
        return super()._contains(x) & (x > 0).all(-1)

    def _extent(self) -> tuple[float, float]:
        return 0.0, jnp.inf

    def __repr__(self) -> str:
        return "positive_ordered"


class CorrCholesky(_OfEvents):
    """Cholesky factors of correlation matrices.

    Examples:
        >>> print(fnops.constraints.corr_cholesky.contains([[1.0, 0.0], [-0.6, 0.8]]))
        True
    """

    event_ndims: ClassVar = 2

    def bijector(self) -> bijectors.Bijector:
        return bijectors.CorrCholesky()

    def _contains(self, x: Array) -> Array:
        if x.shape[-1] != x.shape[-2]:
            raise ArgumentError(f"`x` has shape {x.shape}; pass square matrices")
        is_unit = jnp.abs(jnp.square(widen(x)).sum(-1) - 1) <= sum_tolerance(x)
        is_lower = (jnp.triu(x, 1) == 0).all(-1)
        return (is_unit & is_lower & (jnp.diagonal(x, 0, -2, -1) > 0)).all(-1)

    def _extent(self) -> tuple[float, float]:
        return -1.0, 1.0

    def __repr__(self) -> str:
        return "corr_cholesky"


simplex: Constraint = Simplex()
"""Vectors of shares: none is negative, and they sum to 1 within 1e-4."""

ordered: Constraint = Ordered()
"""Vectors of finite numbers, each above the one before."""

positive_ordered: Constraint = PositiveOrdered()
"""Ordered vectors whose entries are above 0. The bijector is `cumsum(exp(u))`."""

corr_cholesky: Constraint = CorrCholesky()
"""Lower triangular matrices with a positive diagonal and rows of length 1, within 1e-4."""
