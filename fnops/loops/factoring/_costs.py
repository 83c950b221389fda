"""What a gradient costs as factors, and what it costs materialized."""

from collections.abc import Sequence
from typing import NamedTuple

from fnops.loops.factoring._building import sources_of
from fnops.loops.factoring._terms import GROUP, LEFT, RIGHT, Term, side_size
from fnops.loops.graph._cost import Device
from fnops.loops.graph._values import Usage


class CostModel(NamedTuple):
    """What a plan needs to know about the device.

    Attributes:
        multiplies_per_entry: The cost of writing one entry of a gradient and reading it twice, in
            multiplications of a Gram matrix. With 0, nothing is factored.
        factor_copies: How many copies of its factors ghost clipping holds, beside the model's own.
        runs_ahead: Whether the compiler builds factors long before it multiplies them out.
        keeps_bfloat16: Whether factors may stay in that dtype.
    """

    device: Device
    multiplies_per_entry: int
    factor_copies: int = 1
    runs_ahead: bool = False
    keeps_bfloat16: bool = False


def ghost_norm_is_cheaper(terms: Sequence[Term], costs: CostModel) -> bool:
    """Both forms take one product over all rows. So this weighs Gram matrices against traffic."""
    size = _Size.of(terms)
    if not size.dense_rows and size.rows >= size.left:  # The rows are as large as the table.
        return False
    return size.gram_multiplies < costs.multiplies_per_entry * size.entries


def product_usage(terms: Sequence[Term], costs: CostModel) -> Usage:
    """Of building the factors and multiplying them out."""
    size = _Size.of(terms)
    itemsize = max(value.aval.dtype.itemsize for value in sources_of(terms))
    itemsize = itemsize if costs.keeps_bfloat16 else max(itemsize, 4)
    return Usage(size.dense_rows * size.entries, itemsize * size.factor_entries)


def ghost_usage(terms: Sequence[Term], costs: CostModel) -> Usage:
    """Of building the factors, their Gram matrices and their sum."""
    size, product = _Size.of(terms), product_usage(terms, costs)
    grams = 3 * 4 * size.groups * size.rows**2
    nbytes = costs.factor_copies * product.bytes_per_example + grams
    return Usage(product.multiplies + size.gram_multiplies, nbytes)


class _Size(NamedTuple):
    groups: int
    left: int
    right: int
    rows: int
    dense_rows: int  # Those that are not look-ups.

    @classmethod
    def of(cls, terms: Sequence[Term]) -> "_Size":
        sides = (side_size(terms[0].axes, side) for side in (GROUP, LEFT, RIGHT))
        dense_rows = sum(term.rows for term in terms if not term.is_lookup)
        return cls._make((*sides, sum(term.rows for term in terms), dense_rows))

    @property
    def entries(self) -> int:
        return self.groups * self.left * self.right

    @property
    def factor_entries(self) -> int:
        return self.groups * (self.dense_rows * self.left + self.rows * self.right)

    @property
    def gram_multiplies(self) -> int:
        return self.groups * (self.dense_rows**2 * self.left + self.rows**2 * self.right)
