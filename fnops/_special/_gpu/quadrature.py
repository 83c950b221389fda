"""The sum over a quadrature rule's nodes in one short loop, which also gives its derivatives."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._sharding.varying import unify_varying
from fnops._special.quadrature import sum_in_a_loop
from fnops._tuning.choice import save_for_backward

_UNROLL = 8  # Nodes per kernel. With 20, or all in one reduction, XLA stores their terms.


def sum_in_few_passes(term: Callable[..., Array], rule: Array, arguments: Sequence[Array]) -> Array:
    """`sum_in_a_loop`, for a `term` that closes over no traced value."""
    return _sum(term, rule, unify_varying(jnp.broadcast_arrays(*arguments)))


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _sum(term: Callable[..., Array], rule: Array, arguments: list[Array]) -> Array:
    return sum_in_a_loop(term, rule, arguments, _UNROLL)


@functools.partial(_sum.defjvp, symbolic_zeros=True)
def _sum_jvp(term: Callable[..., Array], primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    nonzero_tangents = {
        i: dx for i, dx in enumerate(tangents[1]) if not isinstance(dx, SymbolicZero)
    }

    def with_partials(node: Array, *arguments: Array) -> list[Array]:
        value, pullback = jax.vjp(functools.partial(term, node), *arguments)
        partials = pullback(jnp.ones_like(value))
        return [value, *(partials[i] for i in nonzero_tangents)]

    total, *partials = save_for_backward(sum_in_a_loop(with_partials, *primals, unroll=_UNROLL))
    return total, sum(map(jnp.multiply, partials, nonzero_tangents.values()), jnp.zeros_like(total))
