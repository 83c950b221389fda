"""The sets on which distributions live, and the maps from unconstrained values onto them."""

from fnops.constraints._constraint import Constraint
from fnops.constraints._integers import integer_interval, multinomial, nonnegative_integer
from fnops.constraints._scalars import interval, positive, real
from fnops.constraints._vectors import corr_cholesky, ordered, positive_ordered, simplex

__all__ = [
    "Constraint",
    "corr_cholesky",
    "integer_interval",
    "interval",
    "multinomial",
    "nonnegative_integer",
    "ordered",
    "positive",
    "positive_ordered",
    "real",
    "simplex",
]
