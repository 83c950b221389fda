"""The sum over the nodes of a quadrature rule."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fnops._core.autodiff.remat import remat


def sum_in_a_loop(
    term: Callable[..., Any], rule: Array, arguments: Sequence[Array], unroll: int = 1
) -> Any:
    """Sums `term(node, *arguments)` over the rows of `rule`. A term is an array or a list."""

    def step(totals: Any, node: Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, totals, remat(term)(node, *arguments)), None

    zeros = jnp.zeros_like(functools.reduce(jnp.add, arguments))
    start = jax.tree.map(lambda _: zeros, jax.eval_shape(term, rule[0], *arguments))
    return lax.scan(step, start, rule, unroll=unroll)[0]
