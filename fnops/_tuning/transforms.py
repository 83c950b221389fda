"""Switching from a fast version of a function to a general one under `jvp` or `vmap`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir

from fnops._core.autodiff.custom_jvp import custom_jvp
from fnops._core.batching import register_batcher
from fnops._core.config import pin_implementation


def unless_differentiated(fast: Callable, general: Callable) -> Callable:
    """Returns a function that runs `fast`, or `general` if a derivative is taken.

    Neither may close over traced values.
    """
    call = custom_jvp(fast)
    call.defjvp(
        lambda primals, tangents: sparse_jvp(general, primals, tangents), symbolic_zeros=True
    )
    return call


@custom_jvp
def with_derivative_of(surrogate: Array, value: Array) -> Array:
    """Gives `value` the derivatives of `surrogate`, the same function computed another way."""
    # The select is batched if either operand is. XLA drops the surrogate's value.
    return jnp.where(False, surrogate, value)


with_derivative_of.defjvp(lambda primals, tangents: (with_derivative_of(*primals), tangents[0]))


def unless_vmapped(fast: Callable, general: Callable, *args: Any) -> Any:
    """Runs `fast(*args)`, or `general(*args)` under a `vmap` that comes before any derivative.

    Neither may close over traced values or use a named axis.
    """
    leaves, treedef = jax.tree.flatten(args)

    def flatten(function: Callable) -> Callable:
        return pin_implementation(
            lambda *leaves: jax.tree.leaves(function(*treedef.unflatten(leaves)))
        )

    jaxpr, out_shapes = jax.make_jaxpr(fast, return_shape=True)(*args)
    results = _unless_vmapped_p.bind(
        *leaves, fast=flatten(fast), general=flatten(general), out_avals=tuple(jaxpr.out_avals)
    )
    return jax.tree.structure(out_shapes).unflatten(results)


def sparse_jvp(function: Callable, primals: Sequence, tangents: Sequence) -> tuple:
    """Like `jax.jvp`, but leaves whose tangents are None or symbolic zeros are constants."""
    leaves, treedef = jax.tree.flatten(tuple(primals))
    tangents = treedef.flatten_up_to(tuple(tangents))
    zero = SymbolicZero | ad.Zero | None
    nonzero = [i for i, dx in enumerate(tangents) if not isinstance(dx, zero)]

    def of_perturbed(*values: Any) -> Any:
        perturbed = dict(zip(nonzero, values, strict=True))
        return function(*treedef.unflatten(perturbed.get(i, x) for i, x in enumerate(leaves)))

    return jax.jvp(of_perturbed, [leaves[i] for i in nonzero], [tangents[i] for i in nonzero])


def _impl(*args: Any, fast: Callable, **_: Any) -> list:
    return fast(*args)


def _jvp(primals: tuple, tangents: tuple, *, fast: Callable, **_: Any) -> tuple:
    return sparse_jvp(fast, primals, tangents)


def _batch(args: tuple, axes: tuple, *, general: Callable, out_avals: tuple, **_: Any) -> tuple:
    return jax.vmap(general, tuple(axes))(*args), [0] * len(out_avals)


_unless_vmapped_p = Primitive("fnops_unless_vmapped")
_unless_vmapped_p.multiple_results = True
_unless_vmapped_p.def_impl(_impl)
_unless_vmapped_p.def_abstract_eval(lambda *_, out_avals, **params: out_avals)
mlir.register_lowering(_unless_vmapped_p, mlir.lower_fun(_impl))
ad.primitive_jvps[_unless_vmapped_p] = _jvp
register_batcher(_unless_vmapped_p, _batch)
