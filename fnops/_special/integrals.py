"""A quadrature's sum, in the form that suits each platform."""

from collections.abc import Callable, Sequence

from jax import Array

from fnops._special._gpu.quadrature import sum_in_few_passes
from fnops._special.quadrature import sum_in_a_loop
from fnops._tuning.choice import tuned


def sum_over_nodes(term: Callable[..., Array], rule: Array, arguments: Sequence[Array]) -> Array:
    """Sums `term(node, *arguments)` over the rows of `rule`. It may close over no traced value."""
    return tuned(sum_in_a_loop, gpu=sum_in_few_passes, saves_inputs=True)(term, rule, arguments)
